"""Retries a ledger call that must not be skipped when the process has no free Redis connection."""

import time
from collections.abc import Callable

from redis import RedisError

from exporter.pipeline.retry_policy import get_connection_wait_seconds
from exporter.redis.error_log import log_error
from exporter.redis.errors import is_pool_exhausted


def call_with_pool_retry[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """The wait is short, because no task holds a connection for longer than one round trip."""
    while True:
        try:
            return function(*args, **kwargs)
        except RedisError as error:
            if not is_pool_exhausted(error):
                raise
            log_error(error)
        time.sleep(get_connection_wait_seconds())
