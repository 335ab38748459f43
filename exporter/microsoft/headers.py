"""Parses the response headers that carry a time."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

MAX_RETRY_AFTER_SECONDS = 3600


def parse_http_date(value: str) -> int | None:
    """Return the epoch second of an HTTP date, or None if `value` is not one."""
    try:
        return mktime_tz(fields) if (fields := parsedate_tz(value)) else None
    except ValueError, OverflowError:
        return None


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return `Retry-After` in seconds, or None if it is absent, invalid or in the past."""
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return min(float(value), MAX_RETRY_AFTER_SECONDS)
    # A date is relative to the server's clock, since the local clock may be wrong.
    server_time = parse_http_date(headers.get("Date", "")) or time.time()
    seconds = (parse_http_date(value) or 0) - server_time
    return min(seconds, MAX_RETRY_AFTER_SECONDS) if seconds > 0 else None
