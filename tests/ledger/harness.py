"""The real scripts on a real Redis, with a clock that the test moves."""

import hashlib
from functools import partial
from itertools import pairwise

import redis

from exporter.ledger.admin import LedgerAdmin
from exporter.ledger.models import Failure
from exporter.ledger.page_store import PagePosition
from exporter.ledger.rate_limiter import RateLimiter
from exporter.ledger.scripts import ScriptRunner
from exporter.ledger.snapshots import read_snapshot
from exporter.pipeline.recovery import FeedMonitor
from exporter.pipeline.runtime import Runtime
from exporter.settings import load_settings
from exporter.sources.base import Page
from exporter.time_range import TimeRange, format_timestamp
from tests.support import KEY_SPACE

START = 4_000_000_000 - 4_000_000_000 % 3600
"""Ahead of the real clock, so that no key expires during a test."""
HOUR, DAY = 3600, 86400
MAX_DRAIN_ROUNDS = 300


class ClockedRedis(redis.Redis):
    """Reads TIME from the key `clock`, in scripts too. libfaketime cannot be loaded into Redis."""

    def register_script(self, script):
        return super().register_script(
            script.replace("call('TIME')", "call('LRANGE', 'clock', 0, 1)")
        )

    def time(self):
        return tuple(map(int, self.lrange("clock", 0, 1)))


def build_record(second, name="a", *, is_out_of_range=False):
    body = f"{second}/{name}".encode()
    return body, second, is_out_of_range, hashlib.blake2b(body, digest_size=8).digest()


def build_tenants(tenant_count):
    """Return the settings of `tenant_count` tenants that share one app."""
    entries = [{"name": f"t{n}", "tenant": f"t{n}.example"} for n in range(tenant_count)]
    return {"tenant": "", "tenants": entries}


def list_seconds(ranges):
    return [second for each in ranges for second in range(each.start, each.stop)]


class LedgerHarness:
    """A worker whose calls to the ledger the test makes. Most methods act on its first feed."""

    def __init__(self, client, *, history_seconds=0, **options):
        """The feed starts `history_seconds` ago; with 0 one period ago, with None by default."""
        self.redis = ClockedRedis(connection_pool=client.connection_pool)
        self.redis.flushall()
        self.scripts = ScriptRunner(self.redis, KEY_SPACE)
        self.admin = LedgerAdmin(self.scripts)
        self.now = START
        """The true time, which the source reports."""
        self.clock_offset = 0
        self.move_time(0)
        self._options = {"tenant": "a.example", "client_id": "app", "client_secret": "secret"}
        port = client.get_connection_kwargs()["port"]
        self._options |= {"redis_url": f"redis://127.0.0.1:{port}/0"} | options
        if history_seconds == 0:
            settings = load_settings(self._options)
            history_seconds = settings.timelag + settings.period
        if history_seconds is not None:
            self._options["start_from"] = format_timestamp(START - history_seconds)
        self.restart_worker()

    def create_runtime(self, worker_id="worker", *, allow_oom=False, **options):
        runtime = Runtime(load_settings(self._options | options), worker_id)
        runtime.redis = self.redis
        runtime.scripts = ScriptRunner(self.redis, KEY_SPACE, allow_oom=allow_oom)
        runtime.page_store.scripts = runtime.scripts
        runtime.rate_limiter = RateLimiter(runtime.scripts)
        return runtime

    def restart_worker(self, **options):
        """Replace the worker with one that has these further settings, and remembers nothing."""
        self.runtime = self.create_runtime(**options)
        self.ledger, self.monitor = self.runtime.ledger, FeedMonitor(self.runtime)
        self.configs = [feed.config for feed in self.runtime.feeds]
        self.config = self.configs[0]
        self.feed_ids = [self.config.id]
        self.monitor.sync_feeds()
        self.runtime.registry.advance_watermarks()

    def move_time(self, seconds):
        self.now += seconds
        clock = divmod(round((self.now + self.clock_offset) * 10**6), 10**6)
        self.redis.pipeline().delete("clock").rpush("clock", *clock).execute()

    def set_clock_offset(self, seconds):
        """Put Redis's clock ahead of the true time, or behind it."""
        self.clock_offset = seconds
        self.move_time(0)

    def advance_watermark(self, seconds=0):
        self.move_time(seconds)
        self.runtime.registry.advance_watermarks()

    def claim_slices(self, ledger=None, feed_id=None):
        """Claim all that is due, most urgent first, whatever the quota and the workers' slots."""
        claim_slice = partial((ledger or self.ledger).claim_slice, feed_id or self.config.id)
        return [claim.lease for claim in iter(claim_slice, None)]

    def claim_parts(self, part_count):
        """Return, oldest first, leases of equal parts of the only slice that is due."""
        [lease] = self.claim_slices()
        bounds = range(lease.start, lease.stop + 1, lease.time_range.seconds // part_count)
        self.ledger.split_slice(lease, [TimeRange(*pair) for pair in pairwise(bounds)], 2, None)
        return sorted(self.claim_slices(), key=lambda part: part.start)

    def register_slots(self, slot_count):
        """Give the worker `slot_count` fetch slots for the rest of the test."""
        self.ledger.send_heartbeat([], 365 * DAY, slot_count)

    def dispatch_slices(self, *, check_blocked=False):
        """Return the claims that the quota and the workers' slots allow now."""
        claims = []
        for _ in range(MAX_DRAIN_ROUNDS):
            new_claims, wait_seconds = self.ledger.dispatch_slices(check_blocked=check_blocked)
            claims += new_claims
            if wait_seconds:
                return claims
        raise AssertionError(f"dispatch_slices returned no wait in {MAX_DRAIN_ROUNDS} calls")

    def stage_page(self, lease, records=(), *, page_number=1, is_last=True):
        page = Page(records, server_time=int(self.now))
        position = PagePosition(page_number, 10**9 if is_last else None)
        return self.runtime.page_store.stage_page(lease, page, position, batch_size=2)

    def append_page(self, lease, staged_page):
        return self.runtime.get_queue(lease).append_page(lease, staged_page)

    def finish_slice(self, lease, records=()):
        """Stage, append and ack a slice of one page. Return whether the ack was accepted."""
        _, staged_page = self.stage_page(lease, records)
        if staged_page:
            self.append_page(lease, staged_page)
        return self.ledger.ack_slice(lease)

    def nack_slice(self, lease, message="failed", scope="slice"):
        return self.ledger.nack_slice(lease, Failure(message, scope))

    def drain_slices(self, read_records=lambda lease: ()):
        """Finish every slice that is due, and return the leases in the order of their claims."""
        finished = []
        for _ in range(MAX_DRAIN_ROUNDS):
            if not (leases := self.claim_slices()):
                return finished
            finished += [lease for lease in leases if self.finish_slice(lease, read_records(lease))]
        raise AssertionError(f"slices are still due after {MAX_DRAIN_ROUNDS} claims")

    def get_key(self, *parts):
        return self.scripts.keys.get_feed_key(self.config.id, *parts)

    def list_keys(self, prefix):
        return self.redis.keys(self.get_key(f"{prefix}*"))

    @property
    def ranges(self):
        ranges = [each for _, each in self.admin.list_ranges(self.feed_ids, "all", 0, 1000)[1]]
        assert all(older.stop <= newer.start for older, newer in pairwise(ranges))
        return ranges

    @property
    def snapshot(self):
        feeds = read_snapshot(self.scripts).feeds
        return next(feed for feed in feeds if feed.state.config.id == self.config.id)

    @property
    def gaps(self):
        return [(gap.start, gap.stop, gap.reason) for gap in self.snapshot.gaps]

    @property
    def complete_until(self):
        snapshot = self.snapshot
        return snapshot.oldest_unread or snapshot.state.watermark

    @property
    def delivered(self):
        return self.redis.lrange(self.config.queue.key, 0, -1)
