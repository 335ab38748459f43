"""Logs each Redis error once per process, however many tasks and retries encounter it."""

import logging
import time
from functools import cache

from redis import RedisError

from exporter.redis.errors import (
    UNREACHABLE_MESSAGE,
    describe_redis_error,
    find_redis_error,
    is_pool_exhausted,
)

RECOVERY_SECONDS = 3
"""Recovery is logged only after this long without an error."""

log = logging.getLogger(__name__)
_last_error_times: dict[str, float] = {}


def log_error(error: BaseException) -> None:
    """Log an error that the caller retries. An error unrelated to Redis gets its traceback."""
    error = find_redis_error(error) or error
    is_expected = isinstance(error, RedisError | OSError)
    message = describe_redis_error(error) if is_expected else repr(error)
    if is_pool_exhausted(error):  # It depends on this process's load, and is not an outage.
        _warn_once(message)
        return
    error_key = UNREACHABLE_MESSAGE if message.startswith(UNREACHABLE_MESSAGE) else message
    if error_key not in _last_error_times:
        exc_info = None if is_expected else error
        log.error("%s. Retrying. No records are lost.", message, exc_info=exc_info)
    _last_error_times[error_key] = time.monotonic()


def log_recovery() -> None:
    """Call after a successful operation. Logs once when the errors have stopped."""
    if _last_error_times and time.monotonic() - max(_last_error_times.values()) > RECOVERY_SECONDS:
        _last_error_times.clear()
        log.warning("Redis works again")


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
