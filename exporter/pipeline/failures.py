"""Reports the failure of a slice to the ledger and to the log."""

import logging

from redis import OutOfMemoryError, RedisError

from exporter.ledger.models import Failure, Lease
from exporter.pipeline.pool_retry import call_with_pool_retry
from exporter.pipeline.retry_policy import THROTTLED_ERROR_PREFIX
from exporter.pipeline.runtime import Runtime
from exporter.redis.error_log import log_error
from exporter.redis.errors import OUT_OF_MEMORY_MESSAGE

MONITORED_ERROR_PREFIXES = (
    THROTTLED_ERROR_PREFIX,
    "Redis returned an error: WRONGTYPE",
)
"""The worker's loops log these errors, with their remedy."""

log = logging.getLogger(__name__)


def report_failure(runtime: Runtime, lease: Lease, failure: Failure) -> None:
    """Nack the slice. A repeated or monitored error is logged at DEBUG only."""
    try:
        is_new_error = call_with_pool_retry(runtime.ledger.nack_slice, lease, failure)
    except RedisError as error:
        log_error(error)  # The lease expires, which has the same effect as the nack.
        return
    if failure.message == OUT_OF_MEMORY_MESSAGE:  # It concerns every feed, so it is logged once.
        log_error(OutOfMemoryError(status_code="OOM"))
        return
    is_monitored = failure.message.startswith(MONITORED_ERROR_PREFIXES)
    level = logging.ERROR if is_new_error and not is_monitored else logging.DEBUG
    log.log(level, "%s %s: %s", lease.feed_name, lease.time_range, failure.message)
