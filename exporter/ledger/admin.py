"""Operators' changes to the ledger. Each method runs one script, whose header gives the details."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from exporter.ledger.models import FeedConfig, PendingRange
from exporter.ledger.scripts import Call, ScriptRunner, raise_first_error
from exporter.time_range import TimeRange

type RangeFilter = Literal["all", "failed", "leased"]

_INDEX_NAMES = {"all": "index:all", "failed": "index:failed", "leased": "leases"}


class ReplayResult(NamedTuple):
    added_seconds: int
    expired_seconds: int
    """Requested time that the source no longer retains. It is left as it was."""


class AcknowledgeResult(NamedTuple):
    gap_count: int
    had_silence: bool


class LedgerAdmin:
    def __init__(self, scripts: ScriptRunner) -> None:
        self.scripts = scripts

    def set_paused(self, feed_ids: Sequence[str], *, is_paused: bool) -> list[bool]:
        """Return for each feed whether its state changed."""
        return list(map(bool, self.scripts.run_on_feeds("set_paused", feed_ids, int(is_paused))))

    def start_backfill(self, feed_ids: Sequence[str], start_time: int) -> list[int]:
        """Return the seconds that were enqueued in each feed."""
        return self.scripts.run_on_feeds("start_backfill", feed_ids, start_time)

    def start_replay(self, feed_ids: Sequence[str], time_range: TimeRange) -> list[ReplayResult]:
        replies = self.scripts.run_on_feeds("start_replay", feed_ids, *time_range)
        return [ReplayResult(*reply) for reply in replies]

    def start_replay_copy(self, config: FeedConfig, time_range: TimeRange) -> ReplayResult:
        """Deliver `time_range` through a temporary feed. `config` is from `build_copy_config`."""
        encoded_config = msgspec.json.encode(config)
        reply = self.scripts.run_on_feed(
            "start_replay_copy", config.id, encoded_config, *time_range
        )
        return ReplayResult(*reply)

    def delete_replay_copies(self, feed_ids: Sequence[str]) -> None:
        self.scripts.run_on_feeds("delete_replay_copy", feed_ids)

    def create_bounded_feed(self, config: FeedConfig, time_range: TimeRange) -> None:
        """Create a feed that reads only `time_range`, unless the feed exists."""
        encoded_config = msgspec.json.encode(config)
        self.scripts.run_on_feed("create_bounded_feed", config.id, encoded_config, *time_range)

    def retry_ranges(self, feed_ids: Sequence[str], start: int | None = None) -> list[int]:
        """End the back-off of all failed ranges, or of the one at `start`. Count them per feed."""
        return self.scripts.run_on_feeds("retry_ranges", feed_ids, start)

    def drop_range(self, feed_id: str, time_range: TimeRange) -> int:
        """Return the seconds that became a gap."""
        return int(self.scripts.run_on_feed("drop_range", feed_id, *time_range))

    def acknowledge_gaps(self, feed_ids: Sequence[str]) -> list[AcknowledgeResult]:
        """Accept each feed's gaps and abnormal silence, so that they no longer need attention."""
        replies = self.scripts.run_on_feeds("acknowledge_gaps", feed_ids)
        return [AcknowledgeResult(count, bool(had_silence)) for count, had_silence in replies]

    def find_ranges(self, feed_ids: Sequence[str], second: int) -> list[PendingRange | None]:
        """Return for each feed the pending range that contains `second`."""
        replies = self.scripts.run_on_feeds("find_range", feed_ids, second)
        return [
            msgspec.json.decode(reply, type=PendingRange) if reply else None for reply in replies
        ]

    def list_ranges(
        self, feed_ids: Sequence[str], range_filter: RangeFilter, offset: int, limit: int
    ) -> tuple[int, list[tuple[str, PendingRange]]]:
        """Return the total count of matching ranges, and one page of `(feed_id, range)` pairs."""
        scripts, index_name = self.scripts, _INDEX_NAMES[range_filter]
        pipeline = scripts.redis.pipeline(transaction=False)
        for feed_id in feed_ids:
            pipeline.zcard(scripts.keys.get_feed_key(feed_id, index_name))
        range_counts = pipeline.execute()
        calls: dict[str, Call] = {}
        for feed_id, range_count in zip(feed_ids, range_counts, strict=True):
            if (row_count := min(range_count - offset, limit)) > 0:
                calls[feed_id] = (
                    [scripts.keys.get_feed_key(feed_id)],
                    (index_name, offset, row_count),
                )
                limit -= row_count
            offset = max(0, offset - range_count)
        replies = scripts.run_pipelined(scripts.get_script("list_ranges"), list(calls.values()))
        return sum(range_counts), [
            (feed_id, pending_range)
            for feed_id, reply in zip(calls, raise_first_error(replies), strict=True)
            for pending_range in msgspec.json.decode(reply, type=list[PendingRange])
        ]

    def count_unread_seconds(self, feed_ids: Sequence[str], time_range: TimeRange) -> list[int]:
        """Return for each feed how many seconds of `time_range` await their first read."""
        return self.scripts.run_on_feeds("count_unread_seconds", feed_ids, *time_range)
