"""The state machine of an OData read: which request is next, and when the read ends. No I/O.

A read is a queue of sub-queries. A missing `nextLink` does not prove that one has ended:

- A full page without a link is capped. Narrower sub-queries replace it, and `$skip` continues one
  that cannot be narrowed.
- Any other last page may be truncated. A further sub-query verifies it where that matters.
- A record with a distant timestamp is either misdated or shows that the filter was ignored. A
  probe of the second that it displays distinguishes the two.

No sort order is assumed. One is used only after the responses have shown it.
"""

from collections.abc import Iterable
from statistics import median_low
from typing import NamedTuple

import msgspec

from exporter.microsoft.errors import RetentionError, ServiceError
from exporter.sources.base import Page, Query, Record
from exporter.sources.bounds import (
    PADDING_SECONDS,
    TICKS_PER_MICROSECOND,
    TICKS_PER_SECOND,
    Bounds,
    convert_to_ticks,
)
from exporter.sources.cursor import Cursor, Pass, Probe, SubQuery
from exporter.sources.identity import ParsedPage
from exporter.time_range import TimeRange

MAX_REQUESTS = 10_000
MAX_PASSES = 6
MAX_IGNORED_FILTER_RETRIES = 3
MIN_SUSPECTED_CAP = 10
"""A result with fewer records is not suspected of a server-side cap below `$top`."""


class PagingOptions(NamedTuple):
    page_size: int
    max_page_size: int
    has_mutable_timestamp: bool = False
    excludes_low_bound: bool = False
    """The lower operator is `gt`."""
    excludes_high_bound: bool = False
    """The upper operator is `lt`."""


class Request(NamedTuple):
    """`next_link` if it is set, otherwise a query that is built from the other fields."""

    next_link: str | None
    bounds: Bounds
    page_size: int
    offset: int


class Paginator:
    """One step of a read: `get_request`, then the `handle_` method for that request's outcome."""

    def __init__(self, query: Query, options: PagingOptions, cursor: str | None) -> None:
        self._query = query
        self._options = options
        if cursor is None:
            self._cursor = Cursor(options.page_size, options.max_page_size)
            self._enqueue_root()
        else:
            self._cursor = msgspec.json.decode(cursor, type=Cursor)

    def get_request(self) -> Request:
        cursor = self._cursor
        if probe := cursor.probe:
            second, _ = probe.samples[0]
            bounds = self._pad_range(TimeRange(second, second + 1), retention_start=0)
            page_size, progress = cursor.max_page_size, probe.current_pass
        else:
            sub_query = cursor.sub_queries[0]
            bounds = sub_query.bounds
            page_size, progress = sub_query.page_size, sub_query.current_pass
        return Request(progress.next_link, bounds, page_size, offset=progress.record_count)

    def handle_page(self, page: ParsedPage) -> Page:
        """Advance past `page`. Raises `ServiceError` if the read cannot end."""
        cursor = self._cursor
        if cursor.probe:
            self._advance_probe(cursor.probe, page)
            return self._build_page(is_verification=True)

        records, is_filter_ignored = page.records, False
        if not page.distant_records:
            cursor.ignored_filter_count = 0
        elif cursor.ignored_filter_count >= MAX_IGNORED_FILTER_RETRIES:
            is_filter_ignored = True  # Their own slices deliver the distant records.
        elif _sum_record_digests(page.distant_records) == cursor.misdated_checksum:
            records = records + page.distant_records
        else:
            # The sub-query does not advance, so this page is requested again after the probe.
            cursor.probe = _create_probe(page.distant_records)
            return self._build_page(records, is_verification=True)
        return self._advance_sub_query(page, records, is_filter_ignored)

    def handle_rejection(self, error: ServiceError) -> Page:
        """Handle status 400. Raises `error` unless another request can replace the rejected one."""
        cursor = self._cursor
        if cursor.probe:
            self._discard_sample(cursor.probe)
            return self._build_page(is_verification=True, status_code=400)
        sub_query = cursor.sub_queries[0]
        if isinstance(error, RetentionError) or not sub_query.current_pass.page_count:
            raise error
        if sub_query.current_pass.next_link is None:
            return self._handle_refused_offset(sub_query, status_code=400)
        # A link can be rejected for the value at which it resumes. Another `$top` changes that.
        if not self._restart_with_other_page_size(sub_query):
            raise error
        return self._build_page(status_code=400)

    def handle_oversized_page(self, error: ServiceError) -> Page:
        """Restart with a quarter of the page size. Raises `error` if that size is already 1."""
        cursor, page_size = self._cursor, self.get_request().page_size
        if page_size == 1:
            raise error
        cursor.max_page_size = max(1, page_size // 4)
        cursor.page_size = min(cursor.page_size, cursor.max_page_size)
        cursor.probe = None
        for sub_query in cursor.sub_queries:
            sub_query.page_size, sub_query.current_pass = cursor.page_size, Pass()
        return self._build_page()

    def _build_page(
        self,
        records: list[Record] | None = None,
        *,
        has_more_records: bool = False,
        is_verification: bool = False,
        status_code: int = 200,
        truncated_seconds: Iterable[int] = (),
    ) -> Page:
        cursor = self._cursor
        if not cursor.sub_queries:
            cursor.root_index += 1
            self._enqueue_root()
        cursor.request_count += 1
        if cursor.sub_queries and cursor.request_count >= MAX_REQUESTS:
            raise ServiceError(f"the read did not end within {MAX_REQUESTS} requests")
        return Page(
            records or [],
            next_cursor=msgspec.json.encode(cursor).decode() if cursor.sub_queries else None,
            has_more_records=has_more_records,
            is_verification=is_verification,
            status_code=status_code,
            truncated_seconds=tuple(truncated_seconds),
        )

    # The initial bounds.

    def _enqueue_root(self) -> None:
        """Replace the queue with the initial bounds at `root_index`, if there are any."""
        cursor, query = self._cursor, self._query
        roots = [self._pad_range(query.time_range, query.retention_start)]
        if query.is_isolated:
            # A record's filter time is less than 1 s from the second that it displays. The older
            # part is read last, because it is the one that may share a failure with a neighbor.
            start = query.time_range.start * TICKS_PER_SECOND
            unpadded = Bounds(start - TICKS_PER_SECOND + 1, start + TICKS_PER_SECOND - 1)
            roots = roots[0].get_intersection(unpadded).split_after(start - 1)[::-1] or roots
        if cursor.root_index < len(roots):
            cursor.sub_queries = [SubQuery(roots[cursor.root_index], cursor.page_size)]

    def _pad_range(self, time_range: TimeRange, retention_start: int) -> Bounds:
        """Return padded bounds that the source's operators express in whole seconds."""
        first_second = max(time_range.start - PADDING_SECONDS, retention_start)
        last_second = time_range.stop + PADDING_SECONDS
        return Bounds(
            first_second * TICKS_PER_SECOND + self._options.excludes_low_bound,
            last_second * TICKS_PER_SECOND - self._options.excludes_high_bound,
        )

    # The pages of a sub-query.

    def _advance_sub_query(
        self, page: ParsedPage, records: list[Record], is_filter_ignored: bool
    ) -> Page:
        sub_query = self._cursor.sub_queries[0]
        progress = sub_query.current_pass
        progress.add_page(page.record_count, page.timestamps)
        if self._options.has_mutable_timestamp:
            digests = page.list_digests(include_distant=False)
            progress.checksum = _sum_digests(digests, progress.checksum)
        is_full = page.record_count >= sub_query.page_size
        is_verification = sub_query.pass_count > 0 or sub_query.has_only_known_records
        has_more_records = True

        if page.next_link:
            progress.follow_link(page.next_link)
        elif is_full and (sub_query.bounds.is_indivisible or self._cursor.is_narrowing_disabled):
            checksum = _sum_digests(page.list_digests())
            if checksum == progress.offset_page_checksum:  # The last `$skip` had no effect.
                return self._handle_refused_offset(sub_query, status_code=200)
            progress.offset_page_checksum = checksum
        elif self._must_repeat_pass(sub_query):
            self._repeat_pass(sub_query)
            has_more_records = False
        elif is_full and (not progress.has_followed_link or sub_query.has_only_known_records):
            self._narrow_capped_query(sub_query, page)
        else:
            self._cursor.sub_queries.pop(0)
            if (is_full or self._query.must_confirm_end) and not sub_query.has_only_known_records:
                self._enqueue_verification(sub_query, is_full)
            has_more_records = False
        return self._build_page(
            records,
            has_more_records=has_more_records and not is_filter_ignored,
            is_verification=is_verification,
        )

    def _must_repeat_pass(self, sub_query: SubQuery) -> bool:
        """An update shifts the offsets of later pages and can hide a record from one pass."""
        progress = sub_query.current_pass
        return (
            self._options.has_mutable_timestamp
            and progress.page_count > 1
            and progress.checksum != sub_query.previous_checksum
        )

    def _repeat_pass(self, sub_query: SubQuery) -> None:
        sub_query.pass_count += 1
        if sub_query.pass_count == MAX_PASSES:
            raise ServiceError(f"no two of {MAX_PASSES} reads agreed: the records keep changing")
        sub_query.previous_checksum = sub_query.current_pass.checksum
        sub_query.current_pass = Pass()

    def _restart_with_other_page_size(self, sub_query: SubQuery) -> bool:
        """Return False if each alternative has been tried."""
        size = self._cursor.page_size
        candidates = [self._cursor.max_page_size, size - 1, size * 3 // 4, size * 3 // 5, size // 3]
        alternatives = [other for other in dict.fromkeys(candidates) if other not in {0, size}]
        if sub_query.rejection_count >= len(alternatives):
            return False
        sub_query.page_size = alternatives[sub_query.rejection_count]
        sub_query.rejection_count += 1
        sub_query.current_pass = Pass()
        return True

    # Capped pages.

    def _narrow_capped_query(self, sub_query: SubQuery, page: ParsedPage) -> None:
        cursor, bounds = self._cursor, sub_query.bounds
        lowest_digest = min(page.list_digests())
        previous_page, cursor.last_capped_page = cursor.last_capped_page, (bounds, lowest_digest)
        if previous_page and previous_page[1] == lowest_digest:
            # One record in two disjoint filters: they are ignored, at least at this resolution.
            # Siblings are adjacent in the FIFO queue, so this is detected after one split.
            cursor.is_narrowing_disabled = bounds.get_intersection(previous_page[0]).is_empty
        if cursor.is_narrowing_disabled:
            self._enqueue_root()
            return
        parts = self._get_unread_parts(sub_query)
        if parts is None or parts == [bounds]:
            parts = _partition_bounds(bounds, page.timestamps)
        cursor.sub_queries.pop(0)
        cursor.sub_queries += [
            SubQuery(part, cursor.page_size, sub_query.known_extent) for part in parts
        ]

    def _handle_refused_offset(self, sub_query: SubQuery, status_code: int) -> Page:
        # The page may have been exactly full. Another `$top` then gives a short page or a link.
        if not sub_query.rejection_count and self._restart_with_other_page_size(sub_query):
            return self._build_page(status_code=status_code)
        if not sub_query.bounds.is_indivisible:
            raise ServiceError(
                f"Graph ignores the time filter, and after {sub_query.current_pass.record_count} "
                "records it gives no nextLink and does not accept $skip"
            )
        self._cursor.sub_queries.pop(0)
        low, high = sub_query.current_pass.extent or sub_query.bounds
        start, stop = self._query.time_range
        seconds = range(
            max(start, low // TICKS_PER_SECOND), min(stop, high // TICKS_PER_SECOND + 1)
        )
        return self._build_page(status_code=status_code, truncated_seconds=seconds)

    # Confirmation of the end.

    def _enqueue_verification(self, sub_query: SubQuery, is_full: bool) -> None:
        cursor, progress = self._cursor, sub_query.current_pass
        if (extent := progress.extent) is None or cursor.is_narrowing_disabled:
            return  # No bounds can be derived, or they would have no effect.
        parts = self._get_unread_parts(sub_query)
        if parts is None:
            # Without a sort order, all of it is read again. Two halves also reveal a fixed cap.
            is_split = progress.record_count >= MIN_SUSPECTED_CAP and extent.low < extent.high
            parts = (
                sub_query.bounds.split_after(extent.midpoint) if is_split else [sub_query.bounds]
            )
        # With another page size, a result that filled its last page by chance does not do so again.
        page_size = cursor.page_size
        if is_full and sub_query.page_size == page_size > 1:
            page_size -= 1
        cursor.sub_queries += [SubQuery(part, page_size, known_extent=extent) for part in parts]

    def _get_unread_parts(self, sub_query: SubQuery) -> list[Bounds] | None:
        """Return the bounds beyond the last record, ties included, or None without a sort order.

        The list is empty if a padding record shows that the read has passed the range's edge.
        """
        progress, bounds = sub_query.current_pass, sub_query.bounds
        if progress.extent is None or not progress.sort_order.is_known:
            return None
        oldest, newest = progress.extent
        if progress.sort_order.is_descending:
            is_past_edge = oldest < self._query.time_range.start * TICKS_PER_SECOND
            unread = Bounds(bounds.low, oldest + _get_uncertainty(oldest))
        else:
            is_past_edge = newest >= self._query.time_range.stop * TICKS_PER_SECOND
            unread = Bounds(newest - _get_uncertainty(newest), bounds.high)
        unread = unread.get_intersection(bounds)
        return [] if is_past_edge or unread.is_empty else [unread]

    # Distant records.

    def _advance_probe(self, probe: Probe, page: ParsedPage) -> None:
        _, digest = probe.samples[0]
        probe.current_pass.add_page(page.record_count, timestamps=[])
        is_capped = not page.next_link and page.record_count >= self._cursor.max_page_size
        # A capped page may omit the sample, whether or not the probe's own filter was ignored.
        if is_capped or digest in page.list_digests():
            self._cursor.ignored_filter_count += 1
            self._cursor.probe = None
        elif page.next_link:
            probe.current_pass.follow_link(page.next_link)
        else:
            self._discard_sample(probe)

    def _discard_sample(self, probe: Probe) -> None:
        """The sample is not listed at its own second. If none is, the records are misdated."""
        probe.samples.pop(0)
        probe.current_pass = Pass()
        if not probe.samples:
            self._cursor.misdated_checksum = probe.checksum
            self._cursor.probe = None


def _create_probe(records: list[Record]) -> Probe:
    """Sample up to three records, so that one misdated record does not hide an ignored filter."""
    indexes = dict.fromkeys([len(records) // 2, 0, len(records) - 1])
    samples = [(records[index][1], records[index][3]) for index in indexes]
    return Probe(samples, _sum_record_digests(records))


def _partition_bounds(bounds: Bounds, timestamps: list[float]) -> list[Bounds]:
    """Split around the median timestamp, which isolates a tie, or in half if that is outside."""
    if timestamps:
        pivot = convert_to_ticks(median_low(timestamps))
        parts = bounds.split_after(pivot - 1, pivot + TICKS_PER_MICROSECOND - 1)
        if len(parts) > 1:
            return parts
    return bounds.split_after(bounds.midpoint)


def _get_uncertainty(ticks: int) -> int:
    """Return how far the filter time may be from the displayed time: 1 s if whole, else 1 ms."""
    return TICKS_PER_SECOND // 1000 if ticks % TICKS_PER_SECOND else TICKS_PER_SECOND


def _sum_digests(digests: Iterable[bytes], initial_sum: int = 0) -> int:
    """Return a checksum that depends on neither the order nor the page boundaries."""
    return sum(map(int.from_bytes, digests), initial_sum) % 2**63


def _sum_record_digests(records: list[Record]) -> int:
    return _sum_digests(record[3] for record in records)
