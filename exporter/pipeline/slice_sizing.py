"""Decides how time is cut into slices. No I/O.

Graph takes about 7 s for a full page and allows one every 2 s, so using the quota takes several
readers. Each slice costs a partly filled last page, so slices should be long.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from exporter.ledger.models import PriorityClass
from exporter.sources.base import Page
from exporter.time_range import TimeRange

MIN_SLICE_PAGES, MAX_SLICE_PAGES = 10, 25
LIVE_SLICE_PAGES = 6
"""Pages are read one after another, so this bounds the delay of live records."""
QUERY_PADDING_SECONDS = 2
"""A query also returns the records of this much adjacent time."""
AMORTIZED_SLICE_SECONDS = 100
"""A dense slice grows towards this length, up to `MAX_SLICE_PAGES`, to amortize its padding."""
REREAD_SLICE_FACTOR = 2
"""Multiplies both for a re-read, which also amortizes the request that verifies its end."""
LAST_PAGE_MARGIN = 0.1
"""A slice is this many pages short of full, so that a few more records need no further page."""
MIN_SLICE_SECONDS = 5
MIN_DENSITY_SAMPLE = 10
MAX_SPLIT_COUNT = 4


class Burst(NamedTuple):
    """Records that run back from `newest_second`, so densely that `slice_seconds` suits them."""

    newest_second: int
    slice_seconds: int


def compute_slice_seconds(
    records_per_second: float, page_size: int, priority_class: PriorityClass
) -> int:
    """Return the length of a slice whose query nearly fills a whole number of pages."""
    seconds_per_page = page_size / max(records_per_second, 1e-6)
    page_count = LIVE_SLICE_PAGES
    if priority_class != "live":
        factor = REREAD_SLICE_FACTOR if priority_class == "reread" else 1
        amortized_count = round(factor * AMORTIZED_SLICE_SECONDS / seconds_per_page)
        page_count = min(max(amortized_count, MIN_SLICE_PAGES), factor * MAX_SLICE_PAGES)
    query_seconds = math.floor((page_count - LAST_PAGE_MARGIN) * seconds_per_page)
    return max(query_seconds - QUERY_PADDING_SECONDS, MIN_SLICE_SECONDS)


def detect_burst(
    page: Page, time_range: TimeRange, page_size: int, priority_class: PriorityClass
) -> Burst | None:
    """Return a burst if, read newest first, `page` predicts more than two slices of older records.

    The order of the source's records affects only this sizing, never completeness.
    """
    if not page.has_more_records or page.is_verification:
        return None
    seconds = [second for _, second, is_out_of_range, _ in page.records if not is_out_of_range]
    if len(seconds) < MIN_DENSITY_SAMPLE:
        return None
    oldest, newest = min(seconds), max(seconds)
    # The page ends within its oldest second, so counting that one would understate the density.
    complete_rate = (len(seconds) - seconds.count(oldest)) / max(newest - oldest, 1)
    records_per_second = max(complete_rate, len(seconds) / (newest + 1 - oldest))
    sizing_class: PriorityClass = "backlog" if priority_class == "live" else priority_class
    slice_seconds = compute_slice_seconds(records_per_second, page_size, sizing_class)
    return Burst(newest, slice_seconds) if oldest - time_range.start > 2 * slice_seconds else None


def is_split_worthwhile(dense_page_count: int, page_count: int) -> bool:
    """A split discards the pages read so far, so the burst must cover over half of them."""
    return 2 * dense_page_count > page_count


def split_around_burst(time_range: TimeRange, burst: Burst, split_count: int) -> list[TimeRange]:
    """Return, oldest first, the time before the burst and up to `split_count` slices of it.

    The last slice also takes the time after the burst.
    """
    start, stop = time_range
    cuts = [burst.newest_second + 1 - n * burst.slice_seconds for n in range(split_count, 0, -1)]
    bounds = [start, *(cut for cut in cuts if start < cut < stop), stop]
    return [TimeRange(*pair) for pair in pairwise(bounds)]


def get_next_slice_seconds(time_range: TimeRange, burst: Burst) -> int | None:
    """Return the slice length for the time after `time_range`, if the burst reaches into it."""
    is_ongoing = time_range.stop - burst.newest_second <= burst.slice_seconds
    return burst.slice_seconds if is_ongoing else None
