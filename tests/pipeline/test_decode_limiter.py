import threading

import pytest

from exporter.pipeline.decode_limiter import (
    LARGE_PAGE_BYTES,
    MAX_PAGE_COUNT,
    MAX_TOTAL_BYTES,
    DecodeLimiter,
)

MEDIUM, LARGE = LARGE_PAGE_BYTES, LARGE_PAGE_BYTES + 1


def start_reservation(limiter, byte_count, release_event):
    """Return an event that is set once the memory is reserved."""
    reserved_event = threading.Event()

    def hold_reservation():
        with limiter.reserve_memory(byte_count):
            reserved_event.set()
            release_event.wait()

    threading.Thread(target=hold_reservation, daemon=True).start()
    return reserved_event


@pytest.mark.parametrize(
    ("held_sizes", "next_size"),
    [
        ([LARGE], LARGE),
        ([LARGE, MEDIUM], MEDIUM),
        ([MEDIUM] * 2, 1),
        ([MAX_TOTAL_BYTES // 4] * 4, 1),
        ([1] * MAX_PAGE_COUNT, 1),
    ],
)
def test_a_page_over_the_limit_waits_for_a_release(held_sizes, next_size):
    limiter, release_event = DecodeLimiter(), threading.Event()
    for byte_count in held_sizes:
        assert start_reservation(limiter, byte_count, release_event).wait(10)
    reserved_event = start_reservation(limiter, next_size, release_event)
    assert not reserved_event.wait(0.05)
    release_event.set()
    assert reserved_event.wait(10)
