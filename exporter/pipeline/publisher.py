"""The interface through which the pipeline starts tasks, and the limit on waiting inside one."""

import time
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from exporter.ledger.models import Claim, Lease, StagedPage


class FetchProgress(Struct, omit_defaults=True):
    """The position of a slice's read. The ledger stores it while the fetch is suspended."""

    cursor: str | None = None
    is_complete: bool = False
    page_count: int = 0
    record_count: int = 0
    dense_page_count: int = 0
    """How many of the latest pages showed a burst."""
    failure_count: int = 0
    """Failed requests for the next page."""


class TaskPublisher(Protocol):
    max_sleep_seconds: float
    """How long a task may sleep in total before it must free its slot instead."""
    can_suspend: bool
    """Whether a dispatcher resumes a fetch that waits for quota."""

    def send_fetches(self, claims: Sequence[Claim]) -> None: ...

    def send_store(
        self, lease: Lease | None, staged_page: StagedPage, delay_seconds: float = 0
    ) -> None: ...


class SleepLimiter:
    """Limits a task's sleep. Sleeping tasks could fill the pool and starve those they wait for."""

    def __init__(self, seconds: float) -> None:
        self._remaining_seconds = seconds

    def try_sleep(self, seconds: float) -> bool:
        """Sleep and return True if `seconds` is within the remaining limit."""
        if seconds > self._remaining_seconds:
            return False
        self._remaining_seconds -= seconds
        if seconds:
            time.sleep(seconds)
        return True
