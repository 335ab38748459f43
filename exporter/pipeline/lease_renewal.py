"""Keeps a lease alive during blocking I/O."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from exporter.ledger.models import Lease
from exporter.microsoft.cancellation import Cancellation
from exporter.microsoft.errors import TransientError
from exporter.pipeline.pool_retry import call_with_pool_retry
from exporter.pipeline.runtime import Runtime

DEADLINE_FACTOR = 5
"""`http_timeout` bounds each socket read. This multiple of it bounds a whole response."""


class LeaseLostError(Exception):
    """The task no longer holds its lease: it expired, was ended, or was suspended."""


def run_with_lease_renewal[T](
    runtime: Runtime, lease: Lease, page_count: int, request: Callable[[], T]
) -> T:
    """Return `request()`, which runs in another thread and is canceled if the lease is lost.

    A request may outlast a lease. And a worker stops by releasing its leases, which ends every
    fetch here, on any pool, however long the source delays its response.
    """
    result: Future[T] = Future()
    cancellation = Cancellation()

    def run_request() -> None:
        try:
            result.set_result(cancellation.run_cancellable(request))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run_request, daemon=True).start()
    deadline = time.monotonic() + DEADLINE_FACTOR * runtime.settings.http_timeout
    try:
        while not wait([result], min(1, lease.lease_seconds / 3)).done:
            if not call_with_pool_retry(runtime.ledger.renew_lease, lease, page_count):
                raise LeaseLostError
            if time.monotonic() > deadline:
                raise TransientError(f"a response took over {DEADLINE_FACTOR} times http_timeout")
    except BaseException:
        cancellation.cancel_request()
        raise
    return result.result()
