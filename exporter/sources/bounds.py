"""The bounds of an OData time filter, in ticks of 100 ns, which is its resolution. No I/O."""

from typing import NamedTuple, Self

from exporter.time_range import format_timestamp

TICKS_PER_SECOND = 10_000_000
TICKS_PER_MICROSECOND = 10
PADDING_SECONDS = 1
"""Added to each side of a query, because the filter may use a finer time than a record displays."""


class Bounds(NamedTuple):
    """The ticks from `low` to `high`, both inclusive."""

    low: int
    high: int

    @classmethod
    def enclose_timestamps(cls, timestamps: list[float]) -> Self:
        return cls(convert_to_ticks(min(timestamps)), convert_to_ticks(max(timestamps)))

    @property
    def is_empty(self) -> bool:
        return self.low > self.high

    @property
    def is_indivisible(self) -> bool:
        """Whether the bounds are within the resolution of a parsed timestamp, 1 microsecond."""
        return self.high - self.low < TICKS_PER_MICROSECOND

    @property
    def midpoint(self) -> int:
        return (self.low + self.high) // 2

    def get_intersection(self, other: Bounds) -> Bounds:
        return Bounds(max(self.low, other.low), min(self.high, other.high))

    def get_union(self, other: Bounds | None) -> Bounds:
        """Return the smallest bounds that contain both."""
        return Bounds(min(self.low, other.low), max(self.high, other.high)) if other else self

    def split_after(self, *ticks: int) -> list[Bounds]:
        """Partition after each of the ascending `ticks`, omitting empty parts."""
        lows, highs = [self.low, *(tick + 1 for tick in ticks)], [*ticks, self.high]
        parts = map(self.get_intersection, map(Bounds, lows, highs, strict=True))
        return [part for part in parts if not part.is_empty]


def convert_to_ticks(timestamp: float) -> int:
    return round(timestamp * 1_000_000) * TICKS_PER_MICROSECOND


def format_ticks(ticks: int) -> str:
    """Format as ISO 8601, with a fraction only if there is one."""
    second, fraction = divmod(ticks, TICKS_PER_SECOND)
    timestamp = format_timestamp(second)
    return f"{timestamp[:-1]}.{fraction:07}Z" if fraction else timestamp
