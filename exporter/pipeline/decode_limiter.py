"""Bounds the memory of the pages that a process holds decompressed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_PAGE_COUNT, MAX_TOTAL_BYTES = 6, 9_000_000
"""With only two typical pages, a worker idles while both wait for Redis."""
LARGE_PAGE_BYTES = 16_000_000
"""Two pages may exceed `MAX_TOTAL_BYTES`, unless both are larger than this."""


class DecodeLimiter:
    def __init__(self) -> None:
        self._byte_counts: list[int] = []
        self._condition = threading.Condition()
        self._entry_lock = threading.Lock()
        """Admits pages in order, so that small ones cannot starve a large one."""

    @contextmanager
    def reserve_memory(self, byte_count: int) -> Iterator[None]:
        """Block until a page of `byte_count` bytes may be decoded."""
        with self._entry_lock, self._condition:
            self._condition.wait_for(lambda: _is_within_limit([*self._byte_counts, byte_count]))
            self._byte_counts.append(byte_count)
        try:
            yield
        finally:
            with self._condition:
                self._byte_counts.remove(byte_count)
                self._condition.notify()


def _is_within_limit(byte_counts: list[int]) -> bool:
    if len(byte_counts) <= 2:
        return sum(each > LARGE_PAGE_BYTES for each in byte_counts) <= 1
    return len(byte_counts) <= MAX_PAGE_COUNT and sum(byte_counts) <= MAX_TOTAL_BYTES
