from concurrent.futures import ThreadPoolExecutor, wait

from exporter.microsoft.download_limiter import (
    MAX_TOTAL_BYTES,
    UNMETERED_BYTES,
    DownloadLimiter,
    Reservation,
)


def test_a_large_download_delays_only_large_ones_and_only_until_it_is_dropped():
    limiter = DownloadLimiter()
    first, second = Reservation(limiter), Reservation(limiter)
    first.reserve_bytes(MAX_TOTAL_BYTES + 1)
    Reservation(limiter).reserve_bytes(UNMETERED_BYTES)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(second.reserve_bytes, UNMETERED_BYTES + 1)
        was_blocked = not wait([future], timeout=0.05).done
        del first
        future.result(timeout=5)
    assert was_blocked
