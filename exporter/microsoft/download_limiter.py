"""Bounds the memory of parallel downloads whose size the client cannot choose."""

import threading
from weakref import WeakSet

UNMETERED_BYTES = 2**20
"""A body up to this size never waits, so a large download that hangs delays no small one."""
MAX_TOTAL_BYTES = 24_000_000


class DownloadLimiter:
    """Above `MAX_TOTAL_BYTES` in total, only the download that holds `overflow_lock` continues."""

    def __init__(self) -> None:
        self.reservations: WeakSet[Reservation] = WeakSet()
        self.overflow_lock = threading.Lock()


class Reservation:
    """One download's share of `MAX_TOTAL_BYTES`."""

    def __init__(self, limiter: DownloadLimiter) -> None:
        self._limiter = limiter
        self._has_lock = False
        self.byte_count = 0

    def reserve_bytes(self, byte_count: int) -> None:
        """Block until the download may grow beyond the `byte_count` bytes that it has."""
        if byte_count <= UNMETERED_BYTES or self._has_lock:
            return
        self.byte_count, limiter = byte_count, self._limiter
        limiter.reservations.add(self)
        if sum(reservation.byte_count for reservation in limiter.reservations) > MAX_TOTAL_BYTES:
            self._has_lock = limiter.overflow_lock.acquire()

    def release_bytes(self) -> None:
        self.byte_count = 0
        if self._has_lock:
            self._has_lock = False
            self._limiter.overflow_lock.release()

    def __del__(self) -> None:
        """The response of a canceled request is dropped without being decoded."""
        self.release_bytes()
