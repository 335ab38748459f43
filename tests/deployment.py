"""A whole deployment on loopback: the emulator, a Redis, and real worker and beat processes.

If the variable EXPORTER_SOURCE_TREE names a directory, the child processes import `exporter` from
there. That shows whether a test fails on another revision.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import redis
import yaml
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from exporter.emulator import Emulator
from exporter.emulator.local import ChildProcess, PrivateRedis, build_clean_environment, wait_until
from exporter.ledger.admin import LedgerAdmin
from exporter.ledger.keys import KeySpace
from exporter.ledger.page_store import ORPHAN_TTL_SECONDS
from exporter.ledger.scripts import ScriptRunner
from exporter.monitoring.status import read_status
from exporter.redis.connection import create_client
from exporter.settings.redis_address import apply_key_prefix, parse_redis_address
from exporter.time_range import format_timestamp
from tests import cluster
from tests.shifted_clock import ShiftedClock

BIN_DIRECTORY = Path(sys.executable).parent
QUEUE_KEY = "ms_graph_exporter"
MANAGEMENT_MODULE_PATH = "exporter/sources/management_activity.py"
DURABLE_REDIS_OPTIONS = ("--appendonly", "yes", "--appendfsync", "always")
"""The options of a Redis that keeps its data when it is killed."""
FAST_SETTINGS = {
    "timelag": 1,
    "streams": 2,
    "stream_frame": 1,
    "rereads": "off",
    "lease": 5,
    "rate_limit": "off",
    "max_queue_length": "off",
}
"""A period of 2 s, and no limit that delays a read."""


class Deployment(ExitStack):
    """Each process gets a file with `settings` as they are when it starts.

    A `**feed_filter` parameter takes the arguments of `get_feed`.
    """

    def __init__(self, directory):
        super().__init__()
        self.directory = Path(directory)
        self.processes = []
        self.source_tree = os.environ.get("EXPORTER_SOURCE_TREE")
        """Where later processes import `exporter` from. None for the installed package."""
        self._sequence_numbers = count(1)

    def __enter__(self):
        with ExitStack() as cleanup:
            cleanup.push(self)
            self.graph = self.enter_context(Emulator())
            self.settings = FAST_SETTINGS | self.graph.get_settings()
            self.start_redis()
            cleanup.pop_all()
        return self

    # Processes

    def start_redis(self, *options, environment=None):
        """Start a Redis with these `options`, and point the deployment at it."""
        server = PrivateRedis(self.directory / self._build_name("redis"), *options)
        server.environment |= environment or {}
        self.redis_server = self.enter_context(server)
        self.redis = redis.Redis(port=server.port, host="127.0.0.1", retry=None, protocol=2)
        self.callback(self.redis.close)
        self.settings["redis_url"] = server.url
        self.set_key_prefix(self.settings.get("key_prefix"))
        return server

    def start_cluster(self, *options, tls_options=()):
        """Start a `PrivateCluster`, and point the deployment at the primary of its slot.

        The client in `redis` then waits for the end of a failover.
        """
        directory = self.directory / self._build_name("cluster")
        private_cluster = cluster.PrivateCluster(directory, *options, tls_options=tls_options)
        self.cluster = self.enter_context(private_cluster)
        self.redis_server.kill_process()
        url = f"redis://:{cluster.PASSWORD}@127.0.0.1:{self.cluster.find_primary().port}/0"
        address = apply_key_prefix(parse_redis_address(url), cluster.KEY_PREFIX)
        self.redis = create_client(address, retry=Retry(ConstantBackoff(0.1), 100))
        self.callback(self.redis.connection_pool.disconnect)
        self.settings["redis_url"] = url
        self.set_key_prefix(cluster.KEY_PREFIX)
        return self.cluster

    def set_key_prefix(self, key_prefix):
        """Apply `key_prefix` to later processes, and to the keys that this object reads."""
        if key_prefix:
            self.settings["key_prefix"] = key_prefix
        self.keys = KeySpace(key_prefix)
        self.scripts = ScriptRunner(self.redis, self.keys)
        self.admin = LedgerAdmin(self.scripts)

    def start_redis_with_clock(self, *options):
        """As `start_redis`, but return a `ShiftedClock` that controls the server's wall clock."""
        clock = ShiftedClock(self.directory / self._build_name("clock"))
        self.start_redis(*options, environment=clock.environment)
        return clock

    def write_config(self, **overrides):
        """Write the settings to a new file and return its path. None omits a setting."""
        path = self.directory / f"{self._build_name('config')}.yaml"
        settings = self.settings | overrides
        if self.source_tree and not Path(self.source_tree, MANAGEMENT_MODULE_PATH).exists():
            settings["management_url"] = None  # That revision would refuse the setting.
        path.write_text(yaml.safe_dump({k: v for k, v in settings.items() if v is not None}))
        return str(path)

    def build_environment(self, environment=None):
        """Return the variables of a child process, with `environment` added."""
        python_path = {"PYTHONPATH": str(self.source_tree)} if self.source_tree else {}
        return build_clean_environment() | python_path | (environment or {})

    def start_process(self, name, command, environment=None):
        log_path = self.directory / f"{self._build_name(name)}.log"
        process = ChildProcess(command, log_path, self.build_environment(environment))
        self.processes.append(self.enter_context(process))
        return process

    def start_celery(self, role, *arguments, environment=None, command_prefix=(), **overrides):
        command = [*command_prefix, str(BIN_DIRECTORY / "celery"), "-A", "exporter", role]
        command += [*arguments, "--app_config", self.write_config(**overrides)]
        return self.start_process(role, command, environment)

    def start_worker(self, *arguments, pool="gevent", concurrency=None, **options):
        concurrency = str(concurrency or (128 if pool == "gevent" else 2))
        flags = "-P", pool, "-c", concurrency, "-n", self._build_name("worker")
        return self.start_celery("worker", *flags, *arguments, **options)

    def start_beat(self, *arguments, **options):
        return self.start_celery("beat", *arguments, **options)

    def run_cli(self, *arguments, environment=None, stdin="", **overrides):
        """Run `graph-exporter` until it exits, and return the `CompletedProcess`."""
        config_path = self.write_config(**overrides)
        return subprocess.run(
            [BIN_DIRECTORY / "graph-exporter", *arguments, "--app_config", config_path],
            env=self.build_environment(environment),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=90,
        )

    def read_logs(self):
        return "\n".join(process.output for process in self.processes)

    def _build_name(self, prefix):
        return f"{prefix}-{next(self._sequence_numbers)}"

    # Traffic

    def add_backlog(self, seconds, rate, **traffic_options):
        """Add traffic that ended 5 s ago, start the feed with it, and return `(start, end)`."""
        end = int(time.time()) - 5
        self.graph.add_traffic(end - seconds, end, rate, **traffic_options)
        self.set_start_from(end - seconds)
        return end - seconds, end

    def start_live_traffic(self, rate, **traffic_options):
        """Start traffic and the feed at the current second, and return that second."""
        start = int(time.time())
        self.graph.add_traffic(start, None, rate, **traffic_options)
        self.set_start_from(start)
        return start

    def set_start_from(self, second):
        self.settings["start_from"] = format_timestamp(second)

    def end_traffic(self):
        """End live traffic, and return a second after its last record."""
        self.graph.end_traffic()
        return int(time.time()) + 2

    # Status

    def get_status(self):
        return read_status(self.scripts)

    def get_status_json(self, **overrides):
        """Return the output of `graph-exporter status --json`, with its `exit_code` added."""
        result = self.run_cli("status", "--json", **overrides)
        assert result.stdout, result.stderr
        return json.loads(result.stdout) | {"exit_code": result.returncode}

    def get_feed(self, source="signins", tenant=None):
        """Return a feed's `FeedStatus`, once it has a ledger. `tenant` is the tenant's name."""

        def find_feed():
            for feed in self.get_status().feeds:
                if feed.config.source_name == source and tenant in {None, feed.config.tenant_name}:
                    return feed
            return None

        return wait_until(find_feed, description=f"the ledger of {source}")

    def get_feed_key(self, *parts, **feed_filter):
        return self.keys.get_feed_key(self.get_feed(**feed_filter).config.id, *parts)

    def wait_until(self, condition, timeout=60, description=""):
        """Return the first true result of `condition`."""
        return wait_until(condition, timeout, description)

    def wait_until_complete(self, until, timeout=60, **feed_filter):
        """Wait until all time before `until` has been read once."""
        self._wait_for_progress("complete_until", until, timeout, feed_filter)

    def wait_until_final(self, until, timeout=60, **feed_filter):
        """Wait until all time before `until` has had its last read."""
        self._wait_for_progress("final_until", until, timeout, feed_filter)

    def _wait_for_progress(self, attribute, until, timeout, feed_filter):
        def has_progressed():
            feed = self.get_feed(**feed_filter)
            self.acknowledge_end_of_traffic(feed)
            return getattr(feed, attribute) >= until

        try:
            wait_until(has_progressed, timeout, f"{attribute} to reach {until}")
        except TimeoutError as error:
            error.add_note(repr(self.get_feed(**feed_filter)))
            raise

    def acknowledge_end_of_traffic(self, feed):
        """Acknowledge an abnormal silence of `feed`, but only if its traffic has really ended."""
        silence_start = feed.snapshot.state.silence_start
        if not silence_start or feed.unacknowledged_gaps:
            return
        selector = {"tenant": feed.config.tenant_id, "source": feed.config.source_name}
        if not self.graph.count_records(silence_start + 1, time.time(), **selector):
            [result] = self.admin.acknowledge_gaps([feed.config.id])
            assert not result.gap_count, self.get_status()

    def wait_for_new_record(self, **feed_filter):
        """Wait until a record that does not exist yet has been delivered."""
        now = time.time()
        self.wait_until(
            lambda: self.get_feed(**feed_filter).get_counter("newest_record_at") > now,
            description="a new record",
        )

    # Records

    def read_records(self, key=QUEUE_KEY):
        """Return the records in a list or stream, without consuming them. `key` has no prefix."""
        key = self.keys.get_queue_key(key)
        if self.redis.type(key) == b"stream":
            return [fields[b"body"] for _, fields in self.redis.xrange(key)]
        return self.redis.lrange(key, 0, -1)

    def wait_until_delivered(self, key=QUEUE_KEY, timeout=60, **audit_filter):
        """Wait until `key` lacks no record, then `assert_delivered_once`. Reads no ledger key."""
        with suppress(TimeoutError):  # The assertion's message is more useful.
            wait_until(
                lambda: (
                    not self.graph.audit_records(self.read_records(key), **audit_filter).missing
                ),
                timeout,
            )
        return self.assert_delivered_once(self.read_records(key), **audit_filter)

    def assert_delivered_once(self, records=None, **audit_filter):
        """Assert that `records` (default: the queue) has each emulated record once, unchanged."""
        records = self.read_records() if records is None else records
        audit = self.graph.audit_records(records, **audit_filter)
        assert audit.expected > 0
        assert audit.ok, audit
        return audit

    def find_leaked_data(self, **feed_filter):
        """Pause the feed, wait for its leases, and list its obsolete pages and digests."""
        feed_id = self.get_feed(**feed_filter).config.id
        self.admin.set_paused([feed_id], is_paused=True)
        self.wait_until(
            lambda: not self.get_feed(**feed_filter).snapshot.lease_count,
            description="the last lease to end",
        )
        page_pattern = self.keys.get_feed_key(feed_id, "page", "*")
        with suppress(TimeoutError):  # A page that a fault detached from its lease has a TTL.
            self.wait_until(lambda: not self.redis.keys(page_pattern), ORPHAN_TTL_SECONDS + 1)
        pending_ranges = self.get_feed(**feed_filter).snapshot.ranges
        digest_seconds = [
            int(key.rpartition(b":")[2]) * 3600 + int(field)
            for key in self.redis.keys(self.keys.get_feed_key(feed_id, "digests", "[0-9]*"))
            for field in self.redis.hkeys(key)
        ] + [
            int(key.rpartition(b":")[2])
            for key in self.redis.keys(self.keys.get_feed_key(feed_id, "digests", "overflow", "*"))
        ]
        return self.redis.keys(page_pattern) + [
            f"digests of {second}"
            for second in digest_seconds
            if not any(pending.start <= second < pending.stop for pending in pending_ranges)
        ]

    def assert_converges(self, until=None):
        """Assert that each record before `until` arrives once, and that the ledger leaks nothing.

        Without `until`, live traffic is ended first. The feed is paused afterwards.
        """
        self.wait_until_final(until or self.end_traffic())
        self.assert_delivered_once()
        assert not self.find_leaked_data()
