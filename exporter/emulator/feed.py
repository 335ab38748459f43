"""All records of one source of one tenant, and the selection of those that a query lists."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from . import templates
from .catalog import SOURCES
from .model import FeedRange, Record, RecordUpdate, Traffic
from .query import Query
from .series import GeneratedSeries, Series, StoredRecord
from .skip_token import SortKey
from .timestamps import NEVER, convert_seconds, get_current_time


class Segment(NamedTuple):
    """Records that are consecutive both in their series and in the query's results."""

    series: Series
    indices: range

    def get_last_key(self) -> SortKey:
        return _get_sort_key(self.series, self.indices[-1])


class Feed:
    def __init__(self, tenant: str, source: str) -> None:
        self.tenant = tenant
        self.source = SOURCES[source]
        self.series: list[Series] = []
        self.stored_records: dict[bytes, StoredRecord] = {}  # last version, by the first's bytes
        self._hidden_ranges: list[tuple[int, int]] = []
        self._served_page_count = 0
        self._scheduled_updates: dict[int, list[RecordUpdate]] = {}  # by served page count

    def add_traffic(self, traffic: Traffic) -> GeneratedSeries:
        if traffic.rate <= 0:
            raise ValueError(f"rate must be above 0, not {traffic.rate}")
        if traffic.updated_fraction:
            templates.validate_update_kind(self.source, traffic.update_kind)
        series = GeneratedSeries(self.source, self._build_seed(traffic.seed), traffic)
        if series.is_precompressed and (series.is_unbounded or not series.is_static):
            raise ValueError("precompressed traffic needs an end, and no late or updated records")
        self.series.append(series)
        if traffic.updated_fraction:
            self.series.append(replace(series, is_update=True))
        return series

    def add_record(self, record: Record) -> bytes:
        def convert_time(seconds: float | None) -> int:
            return convert_seconds(record.time if seconds is None else seconds)

        seed, timestamp = self._build_seed(0), convert_seconds(record.time)
        raw = record.raw or templates.render_record(
            self.source, seed, 0, timestamp, created_time=timestamp
        )
        self.stored_records[raw] = StoredRecord(
            self.source,
            seed,
            timestamp,
            filter_time=convert_time(record.filter_time),
            visible_from=convert_time(record.visible_from),
            raw=raw,
            is_from_template=not record.raw,
            created_time=timestamp,
        )
        self.series.append(self.stored_records[raw])
        return raw

    def schedule_update(self, update: RecordUpdate, after_requests: int) -> None:
        if not update.raw:
            if not self.stored_records[update.record].is_from_template:
                raise ValueError("a record that was added with `raw` must be updated with `raw`")
            templates.validate_update_kind(self.source, update.update_kind)
        if after_requests:
            page_count = self._served_page_count + after_requests
            self._scheduled_updates.setdefault(page_count, []).append(update)
        else:
            self._apply_update(update)

    def hide_records(self, feed_range: FeedRange) -> None:
        end = NEVER if feed_range.end is None else convert_seconds(feed_range.end)
        self._hidden_ranges.append((convert_seconds(feed_range.start), end))

    def reveal_records(self) -> None:
        self._hidden_ranges.clear()

    def find_records(self, query: Query, *, newest_first: bool) -> Iterator[Segment]:
        """Return the records that Graph lists now, after the position of the query's skip token."""
        now = get_current_time()
        matches = []
        for series in self.series:
            if ranges := series.apply_filter(query.min_time, query.max_time, now):
                ranges = self._exclude_hidden(series, ranges)
                ranges = _resume_ranges(series, ranges, query.resume_key, newest_first)
                matches.append((series, ranges))
        if len(matches) == 1 and matches[0][0].is_static and not query.equality_filters:
            series, ranges = matches[0]
            return (Segment(series, indices) for indices in ranges if indices)
        iterators = (_iterate_visible(series, ranges, query, now) for series, ranges in matches)
        return heapq.merge(*iterators, key=Segment.get_last_key, reverse=newest_first)

    def get_record(self, sort_key: SortKey) -> bytes | None:
        """Return the first version of the record that has `sort_key`."""
        _, seed, index = sort_key
        for series in self.series:
            if series.seed == seed and _get_sort_key(series, index) == sort_key:
                return series.render_record(index)
        return None

    def mark_page_served(self, segments: Iterable[Segment]) -> None:
        """Track the served versions for audits, and apply the updates scheduled for this page."""
        for series, indices in segments:
            if isinstance(series, StoredRecord):
                series.served_indices.add(0)
            elif not series.is_static:
                series.served_indices.update(
                    index for index in indices if series.get_visibility(index)[1] != NEVER
                )
        self._served_page_count += 1
        for update in self._scheduled_updates.pop(self._served_page_count, ()):
            self._apply_update(update)

    def _apply_update(self, update: RecordUpdate) -> None:
        old, now = self.stored_records[update.record], get_current_time()
        new = replace(old, visible_from=now, updates=(*old.updates, update.update_kind))
        if update.time is not None:
            new.timestamp = new.filter_time = convert_seconds(update.time)
        elif self.source.has_mutable_timestamp:
            new.timestamp = new.filter_time = now
        new.raw = update.raw or templates.render_record(
            self.source,
            new.seed,
            0,
            new.timestamp,
            created_time=new.created_time,
            updates=new.updates,
        )
        if new.raw == old.raw:
            raise ValueError("the update changes nothing; pass another `update_kind` or `raw`")
        old.visible_until = now
        self.series.append(new)
        self.stored_records[update.record] = new

    def _exclude_hidden(self, series: Series, ranges: list[range]) -> list[range]:
        for start, end in self._hidden_ranges:
            if hidden := series.find_indices(start, end):
                ranges = [
                    remainder
                    for indices in ranges
                    for remainder in (
                        range(indices.start, min(indices.stop, hidden.start)),
                        range(max(indices.start, hidden.stop), indices.stop),
                    )
                ]
        return ranges

    def _build_seed(self, seed: int) -> bytes:
        return f"{seed}/{self.tenant}/{self.source.name}/{len(self.series)}".encode()


def _get_sort_key(series: Series, index: int) -> SortKey:
    return series.get_timestamp(index), series.seed, index


def _resume_ranges(
    series: Series, ranges: list[range], resume_key: SortKey | None, newest_first: bool
) -> list[range]:
    """Put `ranges` in result order, without the indices up to and including `resume_key`."""

    def get_key(index: int) -> SortKey:
        return _get_sort_key(series, index)

    if resume_key and newest_first:
        ranges = [indices[: bisect_left(indices, resume_key, key=get_key)] for indices in ranges]
    elif resume_key:
        ranges = [indices[bisect_right(indices, resume_key, key=get_key) :] for indices in ranges]
    return [indices[::-1] for indices in reversed(ranges)] if newest_first else ranges


def _iterate_visible(
    series: Series, ranges: list[range], query: Query, now: int
) -> Iterator[Segment]:
    for indices in ranges:
        for index in indices:
            visible_from, visible_until = series.get_visibility(index)
            if visible_from <= now < visible_until and (
                not query.equality_filters or query.matches_record(series.render_record(index))
            ):
                yield Segment(series, range(index, index + 1))
