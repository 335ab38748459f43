"""Sequences of blobs in arrival order: generated on demand, or a single stored blob."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from isal import igzip, isal_zlib

from .. import templates
from ..audit import RecordVersion
from ..catalog import Source
from ..model import Traffic
from ..series import GeneratedSeries
from ..timestamps import NEVER, convert_seconds, get_current_time

type BlobKey = tuple[int, int, int]  # last arrival time, series number, last index


class Blob(NamedTuple):
    series: BlobSeries
    indices: range
    first_time: int
    last_time: int

    def get_sort_key(self) -> BlobKey:
        return self.last_time, self.series.number, self.indices.stop


@dataclass(eq=False)
class BlobSeries(ABC):
    number: int  # unique within the feed

    @abstractmethod
    def find_blobs(self, window: range, min_last_time: int, *, cut: bool) -> Iterator[Blob]:
        """Yield the blobs that are listed now for the timestamps in `window`, oldest first.

        Blobs that end before `min_last_time` may be omitted. With `cut`, a blob has only its
        visible records within `window`.
        """

    @abstractmethod
    def render_records(self, indices: range) -> list[bytes]:
        """Return the records of a blob, including duplicates."""

    @abstractmethod
    def iterate_versions(self, window: range) -> Iterator[RecordVersion]:
        """Yield the records that arrive in `window`, whether or not they are visible."""

    def encode_blob(self, indices: range, *, use_gzip: bool) -> tuple[bytes, int]:
        """Return the body and its record count."""
        records = self.render_records(indices)
        body = b"[%b]" % b",".join(records)
        return igzip.compress(body, 1) if use_gzip else body, len(records)


@dataclass(eq=False)
class StoredBlob(BlobSeries):
    time: int
    visible_from: int
    records: list[bytes]

    def find_blobs(self, window: range, min_last_time: int, *, cut: bool) -> Iterator[Blob]:
        if self.time in window and self.visible_from <= get_current_time():
            yield Blob(self, range(len(self.records)), self.time, self.time)

    def render_records(self, indices: range) -> list[bytes]:
        return self.records

    def iterate_versions(self, window: range) -> Iterator[RecordVersion]:
        for record in self.records if self.time in window else ():
            yield RecordVersion(record, self.visible_from > self.time, is_superseded=False)


@dataclass(eq=False)
class GeneratedBlobs(BlobSeries):
    source: Source
    seed: bytes
    traffic: Traffic
    is_repeat: bool = False  # The series holds the second arrivals of `repeated_fraction`.

    def __post_init__(self) -> None:
        traffic = self.traffic
        # The arrival times are the timestamps of a Graph series, plus `_time_shift`.
        self._timeline = GeneratedSeries(self.source, self.seed, traffic)
        self._time_shift = convert_seconds(traffic.repeat_delay_seconds) * self.is_repeat
        self._late_delay = convert_seconds(traffic.late_seconds)
        self._record_age = convert_seconds(traffic.record_age_seconds)
        self._compressed_blobs: dict[range, tuple[bytes, int]] = {}

    def build_repeat_series(self) -> GeneratedBlobs:
        return replace(self, number=self.number + 1, is_repeat=True)

    def set_end(self, end: int) -> None:
        self._timeline.set_end(end)

    def precompress_blobs(self) -> None:
        for indices in self._iterate_whole_blobs(self._timeline.indices):
            self._compressed_blobs[indices] = super().encode_blob(indices, use_gzip=True)

    def find_blobs(self, window: range, min_last_time: int, *, cut: bool) -> Iterator[Blob]:
        now = get_current_time()
        selected = self._find_indices(window.start, min(window.stop, now + 1))
        remaining = self._find_indices(max(window.start, min_last_time), min(window.stop, now + 1))
        for whole in self._iterate_whole_blobs(remaining):
            indices = range(whole.start, self._find_visible_stop(whole, now))
            if cut:
                indices = _intersect_ranges(indices, selected)
            elif indices != whole or whole[-1] not in selected:
                continue
            if indices:
                yield Blob(self, indices, *map(self._get_arrival_time, (indices[0], indices[-1])))

    def render_records(self, indices: range) -> list[bytes]:
        records = [self._render_record(index) for index in reversed(indices)]
        copies = [
            record
            for index, record in zip(reversed(indices), records, strict=True)
            if index * 0.7320508076 % 1 < self.traffic.duplicate_fraction
        ]
        if self.traffic.reorder_duplicate_keys:
            copies = list(map(reverse_keys, copies))
        return records + copies

    def encode_blob(self, indices: range, *, use_gzip: bool) -> tuple[bytes, int]:
        if indices not in self._compressed_blobs:
            return super().encode_blob(indices, use_gzip=use_gzip)
        body, record_count = self._compressed_blobs[indices]
        return body if use_gzip else isal_zlib.decompress(body, wbits=31), record_count

    def count_records(self, window: range) -> int:
        return len(self._find_existing_indices(window))

    def iterate_versions(self, window: range) -> Iterator[RecordVersion]:
        selected = self._find_existing_indices(window)
        for whole in self._iterate_whole_blobs(selected):
            late_start = self._get_late_start(whole)
            for index in _intersect_ranges(whole, selected):
                record = self._render_record(index)
                has_copy = self.traffic.reorder_duplicate_keys
                copies = (reverse_keys(record),) if has_copy else ()
                yield RecordVersion(record, index >= late_start, False, copies)

    def _render_record(self, index: int) -> bytes:
        time = self._timeline.get_timestamp(index) - self._record_age
        record = templates.render_record(
            self.source, self.seed, index, time, created_time=time, size=self.traffic.record_size
        )
        is_reordered = self.is_repeat and self.traffic.reorder_duplicate_keys
        return reverse_keys(record) if is_reordered else record

    def _get_arrival_time(self, index: int) -> int:
        return self._timeline.get_timestamp(index) + self._time_shift

    def _find_indices(self, start: int, end: int) -> range:
        return self._timeline.find_indices(start - self._time_shift, end - self._time_shift)

    def _find_existing_indices(self, window: range) -> range:
        is_live = self._timeline.is_unbounded and window.stop >= NEVER
        return self._find_indices(window.start, get_current_time() if is_live else window.stop)

    def _iterate_whole_blobs(self, indices: range) -> Iterator[range]:
        """Yield the index range of each uncut blob that overlaps `indices`."""
        size = self.traffic.records_per_blob
        for start in range(indices.start // size * size, indices.stop, size) if indices else ():
            if (
                not self.is_repeat
                or start // size * 0.2360679775 % 1 < self.traffic.repeated_fraction
            ):
                yield self._timeline.indices[start : start + size]

    def _get_late_start(self, whole: range) -> int:
        """Return the index from which the records of a blob become visible late."""
        blob_number = whole.start // self.traffic.records_per_blob
        if self._timeline.is_late(blob_number):
            return whole.start
        if blob_number * 0.4142135624 % 1 < self.traffic.grown_fraction:
            return whole.start + self.traffic.records_per_blob // 2
        return whole.stop

    def _find_visible_stop(self, whole: range, now: int) -> int:
        def find_stop(max_time: int) -> int:
            if self._get_arrival_time(whole[-1]) <= max_time:
                return whole.stop
            return self._find_indices(0, max_time + 1).stop

        on_time_stop = min(find_stop(now), self._get_late_start(whole))
        return max(on_time_stop, find_stop(now - self._late_delay))


def reverse_keys(record: bytes) -> bytes:
    """Reverse the order of the top-level keys."""
    fields = dict(reversed(json.loads(record).items()))
    return json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()


def _intersect_ranges(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))
