"""Derives an export's settings from the user's, so that it shares nothing with a deployment."""

import os
from dataclasses import replace
from pathlib import Path

from exporter.cli.invocation import Invocation
from exporter.cli.rendering.console import print_notice
from exporter.cli.rendering.text import format_names
from exporter.pipeline.feeds import build_feeds
from exporter.settings import VALUES_REQUIRED_BY_OUTPUTS, Settings, load_settings
from exporter.settings.outputs import OutputConfig
from exporter.settings.redis_address import build_embedded_address

OUTPUT_NAME = "export"
STATE_DIRECTORY_NAME = ".export-state"
IGNORED_SETTINGS = (
    *("redis_url", "state_dir", "key_prefix", "outputs", "metrics_port", "start_from", "rereads"),
    *("queue_backend", "queue_type", "queue_key", "max_queue_length", "consumer_timeout"),
)
MAX_QUEUE_LENGTH = 30_000
"""Bounds Redis's memory per feed. It must hold the records of two intervals between trims."""
BATCH_TIMEOUT_SECONDS = 0.1
"""Long enough for a page to be appended. The export waits this long for its last file."""


def isolate_environment() -> None:
    """Call it before Celery is imported, which reads these variables directly."""
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    os.environ["GRAPH_ENV"] = "production"  # The profile `testing` would run tasks eagerly.


def load_export_settings(invocation: Invocation, directory: Path, format_name: str) -> Settings:
    """Return settings that have only the selected feeds. Raises `SettingsError`."""
    if ignored_flags := [f"--{name}" for name in IGNORED_SETTINGS if name in invocation.flags]:
        print_notice(f"Ignoring {format_names(ignored_flags)}: an export has its own.")
    settings = load_settings(invocation.flags, ignored_names=IGNORED_SETTINGS)
    state_directory = directory / STATE_DIRECTORY_NAME
    output = OutputConfig(
        name=OUTPUT_NAME,
        type="file",
        path=directory,
        format=format_name,
        batch_timeout=BATCH_TIMEOUT_SECONDS,
    )
    return replace(
        _select_feeds(invocation, settings),
        **VALUES_REQUIRED_BY_OUTPUTS,  # type: ignore[arg-type]
        state_dir=state_directory,
        redis_url=build_embedded_address(state_directory),
        outputs=(output,),
        rereads=(),
        max_queue_length=MAX_QUEUE_LENGTH,
        consumer_timeout=None,
    )


def _select_feeds(invocation: Invocation, settings: Settings) -> Settings:
    """Give each tenant with a selected feed an entry, and each feed a stream of its own."""
    feeds = build_feeds(settings)
    feed_ids = invocation.select_feed_ids([feed.config for feed in feeds])
    selected_names = {feed.config.name for feed in feeds if feed.config.id in feed_ids}
    entries = list(settings.tenants or ())
    if settings.tenant and all(entry["tenant"] != settings.tenant for entry in entries):
        entries.insert(0, {"name": settings.tenant, "tenant": settings.tenant})
    selected_entries = []
    for entry in entries:
        sources = tuple(
            source
            for source in entry.get("sources", settings.sources)
            if f"{entry['name']}/{source['name']}" in selected_names
        )
        if sources:
            queue_key = f"export:{entry['name']}"
            overrides = {"sources": sources, "queue_key": queue_key, "start_from": None}
            selected_entries.append(entry | overrides)
    return replace(settings, tenant=None, tenants=tuple(selected_entries))
