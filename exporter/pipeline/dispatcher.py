"""Starts a fetch for each slice that the quota and the workers' slots have room for."""

from exporter.pipeline.pool_retry import call_with_pool_retry
from exporter.pipeline.publisher import TaskPublisher
from exporter.pipeline.runtime import Runtime


def dispatch_slices(
    runtime: Runtime, publisher: TaskPublisher, *, check_blocked: bool = False
) -> float:
    """Return the seconds until another call may find work, unless a task ends before."""
    wait_seconds = 0.0
    while not wait_seconds:
        claims, wait_seconds = call_with_pool_retry(
            runtime.ledger.dispatch_slices, check_blocked=check_blocked
        )
        check_blocked = False
        if claims:
            publisher.send_fetches(claims)
    return wait_seconds
