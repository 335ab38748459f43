"""Time ranges and timestamp conversion. Times are whole epoch seconds. No I/O."""

import math
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple, Self

DAY_SECONDS = 86400


class TimeRange(NamedTuple):
    """The half-open interval of epoch seconds from `start` to `stop`."""

    start: int
    stop: int

    @classmethod
    def parse_inclusive(cls, first: str | datetime, last: str | datetime) -> Self:
        """Build the range that includes the seconds of both `first` and `last`."""
        time_range = cls(math.floor(parse_timestamp(first)), math.floor(parse_timestamp(last)) + 1)
        if time_range.seconds < 1:
            raise ValueError(f"the slice ends at {last}, before it starts at {first}")
        return time_range

    @property
    def seconds(self) -> int:
        return self.stop - self.start

    def format_inclusive(self) -> tuple[str, str]:
        """Return the first and the last second as ISO 8601 timestamps."""
        return format_timestamp(self.start), format_timestamp(self.stop - 1)

    def count_overlap(self, other: TimeRange) -> int:
        """Return the number of seconds that are in both ranges."""
        return max(0, min(self.stop, other.stop) - max(self.start, other.start))

    def split_at(self, seconds: Iterable[int]) -> list[TimeRange]:
        """Split at the ascending `seconds`, each of which must be inside the range."""
        return [TimeRange(*bounds) for bounds in pairwise([self.start, *seconds, self.stop])]

    def split_evenly(self, count: int) -> list[TimeRange]:
        """Split into `count` adjacent ranges, oldest first, whose lengths differ by at most 1 s."""
        return self.split_at(self.start + self.seconds * n // count for n in range(1, count))

    def __str__(self) -> str:
        return "..".join(self.format_inclusive())


def parse_timestamp(timestamp: str | datetime) -> float:
    """Return epoch seconds. A timestamp without an offset is UTC."""
    parsed = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


def format_timestamp(epoch_seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch_seconds))


def format_duration(seconds: float) -> str:
    """Format as the two largest units, such as `4h 5m`."""
    parts: list[str] = []
    remainder = max(0, round(seconds))
    for unit, unit_seconds in [("d", DAY_SECONDS), ("h", 3600), ("m", 60), ("s", 1)]:
        amount, remainder = divmod(remainder, unit_seconds)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return " ".join(parts[:2]).strip() or "0s"
