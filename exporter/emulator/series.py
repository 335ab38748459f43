"""Sequences of records in time order: generated on demand, or a single stored record.

Each version is a separate series: an update ends the visibility of one record and starts that of
another.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass, field

from . import templates
from .catalog import Source
from .model import Traffic
from .timestamps import NEVER, SECOND, convert_seconds


@dataclass(eq=False)
class Series(ABC):
    source: Source
    seed: bytes
    # Tracked only for records that can be superseded.
    served_indices: set[int] = field(default_factory=set, init=False)

    is_static = False  # Every record is visible from its timestamp on, and is never updated.
    is_precompressed = False
    is_unbounded = False

    @abstractmethod
    def get_timestamp(self, index: int) -> int: ...

    @abstractmethod
    def render_record(self, index: int) -> bytes: ...

    @abstractmethod
    def get_visibility(self, index: int) -> tuple[int, int]:
        """Return the times at which Graph starts and stops listing this version."""

    @abstractmethod
    def is_late(self, index: int) -> bool: ...

    @abstractmethod
    def find_indices(self, start: int, end: int) -> range:
        """Return the indices with `start <= timestamp < end`."""

    @abstractmethod
    def apply_filter(self, min_time: int, max_time: int, now: int) -> list[range]:
        """Return the indices that a $filter with these inclusive bounds selects, oldest first."""


@dataclass(eq=False)
class StoredRecord(Series):
    timestamp: int
    filter_time: int
    visible_from: int
    raw: bytes
    is_from_template: bool
    created_time: int
    updates: tuple[str, ...] = ()
    visible_until: int = NEVER

    def get_timestamp(self, index: int) -> int:
        return self.timestamp

    def render_record(self, index: int) -> bytes:
        return self.raw

    def get_visibility(self, index: int) -> tuple[int, int]:
        return self.visible_from, self.visible_until

    def is_late(self, index: int) -> bool:
        return self.visible_from > self.timestamp and not self.updates

    def find_indices(self, start: int, end: int) -> range:
        return range(start <= self.timestamp < end)

    def apply_filter(self, min_time: int, max_time: int, now: int) -> list[range]:
        return [range(1)] if min_time <= self.filter_time <= max_time else []


@dataclass(eq=False)
class GeneratedSeries(Series):
    traffic: Traffic
    is_update: bool = False  # The series holds the second versions.

    def __post_init__(self) -> None:
        traffic = self.traffic
        self.is_static = not (traffic.late_fraction or traffic.updated_fraction)
        self.is_precompressed = traffic.precompressed
        self.is_unbounded = traffic.end is None
        self._start = convert_seconds(traffic.start)
        self._resolution = SECOND if traffic.identical_timestamps else 1
        self._late_delay = convert_seconds(traffic.late_seconds)
        self._update_delay = convert_seconds(traffic.update_delay_seconds)
        is_shifted = self.is_update and self.source.has_mutable_timestamp
        self._time_shift = self._update_delay if is_shifted else 0
        self.indices = range(2**40)
        if traffic.end is not None:
            # The margin compensates for float rounding, which could drop the last record.
            self.indices = range(int((traffic.end - traffic.start + 1e-6) * traffic.rate))

    def set_end(self, end: int) -> None:
        self.indices = self.find_indices(0, end + self._time_shift)
        self.is_unbounded = False

    def get_timestamp(self, index: int) -> int:
        index -= index % self.source.recipient_count
        # Every fourth record has no jitter, so that some lie exactly on a second boundary.
        jitter = index % 4 and index * 0.7548776662 % 1 * 0.999
        timestamp = self._start + int((index + jitter) * SECOND / self.traffic.rate)
        return timestamp - timestamp % self._resolution + self._time_shift

    def render_record(self, index: int) -> bytes:
        timestamp = self.get_timestamp(index)
        return templates.render_record(
            self.source,
            self.seed,
            index,
            timestamp,
            created_time=timestamp - self._time_shift,
            updates=(self.traffic.update_kind,) if self.is_update else (),
            size=self.traffic.record_size,
            update_kind=self.traffic.update_kind,
        )

    def get_visibility(self, index: int) -> tuple[int, int]:
        created_time = self.get_timestamp(index) - self._time_shift
        visible_from = created_time + self._late_delay * self.is_late(index)
        has_update = index * 0.4142135624 % 1 < self.traffic.updated_fraction
        update_time = visible_from + self._update_delay if has_update else NEVER
        return (update_time, NEVER) if self.is_update else (visible_from, update_time)

    def is_late(self, index: int) -> bool:
        # Multiples of an irrational number are equidistributed, so the fraction holds in any range.
        return index * 0.6180339887 % 1 < self.traffic.late_fraction

    def find_indices(self, start: int, end: int) -> range:
        indices, key = self.indices, self.get_timestamp
        if not indices or end <= key(0) or start > key(indices[-1]):
            return range(0)
        return range(bisect_left(indices, start, key=key), bisect_left(indices, end, key=key))

    def apply_filter(self, min_time: int, max_time: int, now: int) -> list[range]:
        time_ranges = [(min_time, max_time + 1)]
        if self.source.has_hidden_filter_time:
            time_ranges = _map_filter_to_timestamps(min_time, max_time)
        index_ranges = (self.find_indices(start, min(end, now + 1)) for start, end in time_ranges)
        return [indices for indices in index_ranges if indices]


def _map_filter_to_timestamps(min_time: int, max_time: int) -> list[tuple[int, int]]:
    """Return the half-open timestamp ranges whose filter time is from `min_time` to `max_time`.

    The timestamps of displayed second S map linearly to the filter times from S - 1 s to S + 1 s.
    """
    first_second, last_second = min_time - min_time % SECOND, max_time - max_time % SECOND
    time_ranges = [(first_second + 2 * SECOND, last_second)]
    for second in {first_second, first_second + SECOND, last_second, last_second + SECOND}:
        earliest = second - SECOND + 1
        start, end = (min_time - earliest + 1) // 2, (max_time - earliest) // 2 + 1
        time_ranges.append((second + max(start, 0), second + min(end, SECOND)))
    merged: list[tuple[int, int]] = []
    for start, end in sorted(bounds for bounds in time_ranges if bounds[0] < bounds[1]):
        merged.append((merged.pop()[0] if merged and merged[-1][1] == start else start, end))
    return merged
