"""Keeps the requests of `check` within Graph's quota."""

import time
from contextlib import suppress

import redis

from exporter.ledger.models import FeedConfig
from exporter.ledger.rate_limiter import RateLimiter

MAX_WAIT_SECONDS = 20


class RequestPacer:
    """Uses the workers' rate limiter. If Redis fails, it spaces this process's own requests."""

    def __init__(self, rate_limiter: RateLimiter | None) -> None:
        self._rate_limiter = rate_limiter
        self._next_request_times: dict[str, float] = {}
        """Monotonic times, by the id of a tenant's bucket."""

    def wait_for_quota(self, config: FeedConfig) -> bool:
        """Return whether one request was granted within `MAX_WAIT_SECONDS`."""
        wait_seconds = self._reserve_request(config)
        if wait_seconds is None:
            return False
        time.sleep(wait_seconds)
        return True

    def pause_bucket(self, config: FeedConfig, seconds: float) -> None:
        self._next_request_times[config.buckets[0].id] = time.monotonic() + seconds
        if self._rate_limiter:
            with suppress(redis.RedisError):
                self._rate_limiter.pause_bucket(config, seconds, reduce_rate=False)

    def _reserve_request(self, config: FeedConfig) -> float | None:
        if self._rate_limiter:
            with suppress(redis.RedisError):
                return self._rate_limiter.reserve_request(config, MAX_WAIT_SECONDS)
        bucket, now = config.buckets[0], time.monotonic()
        send_at = max(now, self._next_request_times.get(bucket.id, now))
        if send_at - now > MAX_WAIT_SECONDS:
            return None
        self._next_request_times[bucket.id] = send_at + bucket.window_seconds / bucket.request_count
        return send_at - now
