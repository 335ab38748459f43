"""The request rate limits that all workers share; see lua/shared/bucket.lua.

A leased fetch gets its reservations from `LedgerClient`, in the order of the wait queue.
"""

import msgspec

from exporter.ledger.models import FeedConfig
from exporter.ledger.scripts import ScriptRunner


class RateLimiter:
    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts

    def reserve_request(
        self, config: FeedConfig, max_wait_seconds: float | None = None
    ) -> float | None:
        """Return the seconds after which one request may be sent, or None if that is too late."""
        max_wait_ms = None if max_wait_seconds is None else max_wait_seconds * 1000
        limits = msgspec.json.encode(config.buckets)
        wait_ms = self._scripts.run_script("reserve_request", [], limits, max_wait_ms)
        return None if wait_ms is None else wait_ms / 1000

    def pause_bucket(self, config: FeedConfig, seconds: float, *, reduce_rate: bool) -> None:
        """Delay every request of the feed's tenant and quota group."""
        arguments = config.buckets[0].id, seconds * 1000, int(reduce_rate)
        self._scripts.run_on_feed("pause_bucket", config.id, *arguments)
