"""Decides what follows an error or a wait. No I/O.

A request that is not retried fails its slice. The ledger then backs off, and bisects the slice if
its `FailureScope` allows; see ledger/lua/shared/failures.lua.
"""

import random
from typing import NamedTuple

from exporter.ledger.models import Failure, FailureScope
from exporter.microsoft.errors import (
    AccessDeniedError,
    AccessPausedError,
    LicenseCheckError,
    ServiceError,
    ThrottledError,
    TokenRejectedError,
    TransientError,
    sanitize_text,
)
from exporter.redis.errors import describe_redis_error, find_redis_error

MAX_THROTTLED_ATTEMPTS = 6
"""Per page. Graph also throttles slow queries, which only bisecting the slice resolves."""
MAX_TRANSIENT_RETRIES = 2
THROTTLED_ERROR_PREFIX = "repeated requests for one page were throttled: "
"""Marks the nack of a throttled slice, so that its feed's cause is `throttled`."""


class RetryDecision(NamedTuple):
    should_retry: bool
    wait_seconds: float = 0
    bucket_pause_seconds: float | None = None
    """Pause all requests of the tenant's quota group, whether or not this one is retried."""
    reduce_rate: bool = False


def decide_retry(error: ServiceError, failure_count: int, *, is_first_page: bool) -> RetryDecision:
    """`failure_count` counts the failed requests for one page, including this one."""
    backoff_seconds = 2.0 ** (failure_count - 1)
    match error:
        case ThrottledError(retry_after_seconds=seconds):
            return RetryDecision(
                failure_count < MAX_THROTTLED_ATTEMPTS,
                bucket_pause_seconds=backoff_seconds if seconds is None else seconds,
                reduce_rate=error.is_over_quota,
            )
        case TokenRejectedError():
            return RetryDecision(failure_count == 1)
        # A nack retries a first page just as well.
        case TransientError() | LicenseCheckError() if not is_first_page:
            return RetryDecision(failure_count <= MAX_TRANSIENT_RETRIES, backoff_seconds)
    return RetryDecision(should_retry=False)


def is_expected_error(error: BaseException) -> bool:
    """Return whether `error` comes from outside the program, so that a traceback adds nothing."""
    return isinstance(error, ServiceError | OSError) or find_redis_error(error) is not None


def classify_failure(error: BaseException, default_scope: FailureScope) -> Failure:
    """Describe `error` in one line that holds no record and no secret."""
    if redis_error := find_redis_error(error):
        return Failure(describe_redis_error(redis_error), "feed")
    match error:
        case AccessPausedError():
            return Failure(str(error), "feed", error.retry_after_seconds or 0)
        case AccessDeniedError():
            return Failure(str(error), "feed")
        case ThrottledError():
            return Failure(f"{THROTTLED_ERROR_PREFIX}{error}", default_scope)
        case ServiceError():
            return Failure(str(error), default_scope)
    return Failure(sanitize_text(f"{type(error).__name__}: {error}"), default_scope)


def get_poll_seconds(wait_count: int) -> float:
    """Return the wait for a slot, a store task or a consumer after `wait_count` earlier waits."""
    return min(0.01 * 2.0 ** min(wait_count, 10), 1)


def get_connection_wait_seconds() -> float:
    """Return the wait for a free Redis connection. The jitter separates tasks that collided."""
    return random.uniform(0.01, 0.1)
