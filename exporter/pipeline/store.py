"""Appends a staged page to its record queue, and acks the slice after its last page."""

from itertools import count

from redis import RedisError

from exporter.ledger.models import AppendResult, Lease, StagedPage
from exporter.pipeline import retry_policy
from exporter.pipeline.publisher import SleepLimiter, TaskPublisher
from exporter.pipeline.push_strategies import push_page
from exporter.pipeline.runtime import Runtime
from exporter.redis.error_log import log_error
from exporter.redis.errors import is_pool_exhausted


def store_page(
    runtime: Runtime, publisher: TaskPublisher, lease: Lease | None, staged_page: StagedPage
) -> bool:
    """Return whether the slice was acked. An exception fails it.

    `lease` is None for a page that a direct call fetched.
    """
    queue = runtime.get_queue(lease)
    sleep_limiter = SleepLimiter(publisher.max_sleep_seconds)
    for wait_count in count():
        try:
            result = push_page(queue, lease, staged_page, runtime.push_options)
            # LOST may be a page that an earlier attempt appended without reaching its ack.
            can_ack = result in {AppendResult.COMPLETE, AppendResult.LOST}
            if lease and can_ack and runtime.ledger.ack_slice(lease):
                return True
            if result != AppendResult.BLOCKED:
                break
            wait_seconds = retry_policy.get_poll_seconds(wait_count)
        except RedisError as error:
            if not is_pool_exhausted(error):
                raise
            log_error(error)
            wait_seconds = retry_policy.get_connection_wait_seconds()
        if not sleep_limiter.try_sleep(wait_seconds):
            publisher.send_store(lease, staged_page, wait_seconds)
            break
    return False
