"""The records that exist in a time range, whether or not they are visible or were requested."""

from collections.abc import Iterator

import gevent

from .audit import RecordVersion
from .feed import Feed
from .model import FeedRange
from .series import GeneratedSeries, Series
from .timestamps import NEVER, SECOND, convert_seconds, get_current_time


def count_records(feed: Feed, feed_range: FeedRange) -> int:
    """Count the last version of each record."""
    return sum(
        len(indices)
        if isinstance(series, GeneratedSeries) and not series.traffic.updated_fraction
        else sum(start != NEVER == end for start, end in map(series.get_visibility, indices))
        for series, indices in _select_indices(feed, feed_range)
    )


def iterate_versions(feed: Feed, feed_range: FeedRange) -> Iterator[RecordVersion]:
    """Yield the last version of each record, and the earlier versions that were served."""
    for series, indices in _select_indices(feed, feed_range):
        for index in indices:
            visible_from, visible_until = series.get_visibility(index)
            is_superseded = visible_until != NEVER
            if visible_from != NEVER and (not is_superseded or index in series.served_indices):
                record = series.render_record(index)
                yield RecordVersion(record, series.is_late(index), is_superseded)
            if index % 500 == 499:
                gevent.sleep(0.0001)  # Yield to request handlers during a long audit.


def _select_indices(feed: Feed, feed_range: FeedRange) -> list[tuple[Series, range]]:
    def convert_bound(seconds: float) -> int:
        bound = convert_seconds(seconds)
        return bound + -bound % SECOND if feed.source.has_hidden_filter_time else bound

    start = convert_bound(feed_range.start)
    end = NEVER if feed_range.end is None else convert_bound(feed_range.end)
    live_end = get_current_time() if feed_range.end is None else end
    return [
        (series, series.find_indices(start, live_end if series.is_unbounded else end))
        for series in feed.series
    ]
