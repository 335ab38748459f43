"""Timestamps at Graph's precision, which exceeds a float's: integers of 100 ns since the epoch."""

import re
import time
from datetime import datetime
from functools import lru_cache

SECOND = 10_000_000
MILLISECOND = SECOND // 1000
DAY = 86_400 * SECOND
NEVER = 2**62

_ISO_PATTERN = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,7}))?(Z|[+-]\d\d:\d\d)")


def get_current_time() -> int:
    return time.time_ns() // 100


def convert_seconds(seconds: float) -> int:
    return round(seconds * 1_000_000) * 10


def parse_timestamp(text: str) -> int:
    """Parse an ISO 8601 time with an offset, or raise ValueError."""
    if not (match := _ISO_PATTERN.fullmatch(text)):
        raise ValueError(text)
    date_time, fraction, offset = match.groups("")
    seconds = datetime.fromisoformat(date_time + offset).timestamp()
    return convert_seconds(seconds) + int(fraction.ljust(7, "0"))


def format_timestamp(timestamp: int, *, whole_seconds: bool) -> bytes:
    second, fraction = divmod(timestamp, SECOND)
    digits = b"" if whole_seconds else (b".%07d" % fraction).rstrip(b".0")
    return _format_second(second) + digits + b"Z"


@lru_cache(maxsize=64)
def _format_second(second: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second)).encode()
