"""Decides the count and the state of a feed's UTC days. No I/O."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from exporter.ledger.history import RETAINED_DAY_COUNT, FeedHistory
from exporter.ledger.models import FeedConfig, Gap
from exporter.monitoring.health import get_grace_seconds
from exporter.monitoring.models import FeedStatus
from exporter.time_range import DAY_SECONDS, TimeRange, format_timestamp

type DayState = Literal["final", "provisional", "pending", "gap", "not_covered"]


class DayReport(NamedTuple):
    config: FeedConfig
    day: TimeRange
    record_count: int | None
    """None if the day's records were not counted, or its count is no longer kept."""
    state: DayState
    gaps: list[Gap]
    covered_since: int | None
    """The feed's start, if it is within the day."""

    @property
    def date(self) -> str:
        return format_timestamp(self.day.start)[:10]


def round_to_days(time_range: TimeRange) -> TimeRange:
    start, stop = time_range
    return TimeRange(start - start % DAY_SECONDS, stop + -stop % DAY_SECONDS)


def get_arrival_range(config: FeedConfig, time_range: TimeRange) -> TimeRange:
    """Return the time whose slices may hold records with a timestamp in `time_range`."""
    return TimeRange(time_range.start, time_range.stop + config.max_arrival_delay_seconds)


def clip_gaps(gaps: list[Gap], time_range: TimeRange) -> list[Gap]:
    return [
        replace(gap, start=max(gap.start, time_range.start), stop=min(gap.stop, time_range.stop))
        for gap in gaps
        if gap.time_range.count_overlap(time_range)
    ]


def build_day_reports(
    feed: FeedStatus, history: FeedHistory, time_range: TimeRange
) -> Iterator[DayReport]:
    """Report each whole day that `time_range` overlaps."""
    oldest_retained_day = feed.now // DAY_SECONDS - RETAINED_DAY_COUNT
    start_time, feed_gaps = feed.start_time, feed.gaps
    for start in range(*round_to_days(time_range), DAY_SECONDS):
        day = TimeRange(start, start + DAY_SECONDS)
        is_counted = not day.count_overlap(history.uncounted_range) and (
            start // DAY_SECONDS >= oldest_retained_day or day.stop <= start_time
        )
        gaps = clip_gaps(feed_gaps, get_arrival_range(feed.config, day))
        yield DayReport(
            feed.config,
            day,
            history.get_day_count(start) if is_counted else None,
            "gap" if gaps else _evaluate_state(feed, history, day, time_range.start),
            gaps,
            start_time if day.start < start_time < day.stop else None,
        )


def _evaluate_state(feed: FeedStatus, history: FeedHistory, day: TimeRange, since: int) -> DayState:
    """Time before the feed's start makes a day `not_covered` only if it is after `since`."""
    config, watermark = feed.config, feed.snapshot.state.watermark
    ranges = [pending for pending in history.ranges if pending.time_range.count_overlap(day)]
    # The newest seconds are always unread. They are pending only once their read is overdue.
    overdue_until = feed.now - config.timelag - get_grace_seconds(config)
    if watermark < min(day.stop, overdue_until) or any(
        not pending.delay and (pending.priority_class != "live" or pending.start < overdue_until)
        for pending in ranges
    ):
        return "pending"
    covered_since = max(day.start, since)
    is_replayed = any(
        early.start <= covered_since and day.stop <= early.stop for early in history.early_ranges
    )
    if day.stop <= feed.start_time and not is_replayed:
        return "not_covered"
    is_unforwarded = (feed.snapshot.oldest_unforwarded or day.stop) < day.stop
    if is_unforwarded and any(output.health.cause for output in feed.outputs):
        return "pending"
    arrival_stop = get_arrival_range(config, day).stop
    may_grow = arrival_stop > day.stop and feed.final_until < arrival_stop
    if ranges or may_grow or is_unforwarded or watermark < day.stop:
        return "provisional"
    return "final" if feed.start_time <= covered_since or is_replayed else "not_covered"
