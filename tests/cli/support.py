"""Helpers for tests that run the installed `graph-exporter`."""

import json
import subprocess
import time

from exporter.emulator.local import build_clean_environment
from exporter.ledger.client import LedgerClient
from exporter.ledger.models import Failure
from exporter.ledger.registry import FeedRegistry, Registration
from exporter.pipeline.feeds import build_feeds
from exporter.settings import load_settings
from tests.deployment import BIN_DIRECTORY

PROGRAM = BIN_DIRECTORY / "graph-exporter"
HOUR = 3600
WORKER_ID, CONFIG_ID = "test-worker", "test-config"
TERMINAL_VARIABLES = {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "200", "NO_COLOR": "1"}
TWO_TENANTS = {
    "tenant": None,
    "sources": "signins,alerts",
    "tenants": [{"name": name, "tenant": f"{name}.com"} for name in ("contoso", "fabrikam")],
}


def run_program(*arguments, stdin="", **variables):
    return subprocess.run(
        [PROGRAM, *arguments],
        env=build_clean_environment() | variables,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=90,
    )


def build_command(deployment, *arguments):
    return [PROGRAM, *arguments, "--redis_url", deployment.redis_server.url]


def run_command(deployment, *arguments, **options):
    """Run a command with no setting but `redis_url`, so with no credentials."""
    return run_program(*build_command(deployment, *arguments)[1:], **options)


def run_json(deployment, *arguments, exit_code=0):
    result = run_command(deployment, *arguments, "--json")
    assert result.returncode == exit_code, result.stderr
    return json.loads(result.stdout)


def list_imported_modules(result):
    """Parse the stderr of a command that ran with PYTHONPROFILEIMPORTTIME=1."""
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def create_feeds(deployment, **overrides):
    """Create the feeds as a starting worker does, each with an hour pending. Return their start."""
    settings = load_settings(deployment.settings | {"stream_frame": 600, "lease": 600} | overrides)
    start_time = int(time.time()) - HOUR
    registry = FeedRegistry(deployment.scripts, CONFIG_ID)
    configs = [feed.config for feed in build_feeds(settings)]
    registry.configure_feeds(
        Registration(config, config.identity, start_time, "backfill") for config in configs
    )
    registry.advance_watermarks()
    return start_time


def fail_oldest_slice(deployment, error):
    """Lease every pending slice, nack the oldest with `error`, and return its time range."""
    ledger = LedgerClient(deployment.scripts, WORKER_ID, CONFIG_ID)
    feed_id = deployment.get_feed().config.id
    leases = [claim.lease for claim in iter(lambda: ledger.claim_slice(feed_id), None)]
    oldest = min(leases, key=lambda lease: lease.start)
    ledger.nack_slice(oldest, Failure(error, "slice"))
    return oldest.time_range
