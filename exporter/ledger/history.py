"""Reads the counts of delivered records per day; see lua/shared/day_counts.lua."""

from collections.abc import Sequence

import msgspec

from exporter.ledger.models import PendingRange
from exporter.ledger.scripts import ScriptRunner
from exporter.time_range import DAY_SECONDS, TimeRange

RETAINED_DAY_COUNT = 400
HOUR_SECONDS = 3600


class _EarlyRange(msgspec.Struct, frozen=True):
    start: int
    stop: int


class FeedHistory(msgspec.Struct, frozen=True):
    counts_by_day: dict[int, list[int]]
    """By epoch day: a count per hour, then that of the records without a readable timestamp."""
    uncounted_range: TimeRange
    """Records of this time were delivered before the ledger counted them."""
    ranges: list[PendingRange]
    early_ranges: list[_EarlyRange]
    """Replayed time before the feed's start."""

    def get_day_count(self, second: int) -> int:
        return sum(self.counts_by_day.get(second // DAY_SECONDS, ()))

    def get_hour_count(self, second: int) -> int:
        counts = self.counts_by_day.get(second // DAY_SECONDS)
        return counts[second % DAY_SECONDS // HOUR_SECONDS] if counts else 0


def read_histories(
    scripts: ScriptRunner, feed_ids: Sequence[str], time_range: TimeRange
) -> dict[str, FeedHistory]:
    """Return the days that overlap `time_range`, by feed id. An absent feed is omitted."""
    replies = scripts.run_on_feeds("read_day_counts", feed_ids, *time_range)
    return {
        feed_id: msgspec.json.decode(reply, type=FeedHistory)
        for feed_id, reply in zip(feed_ids, replies, strict=True)
        if reply
    }
