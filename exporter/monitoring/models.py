"""The status of a deployment and of its feeds, as `status`, the metrics and the log report it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from exporter.ledger.models import FeedConfig, FeedSnapshot, Gap
from exporter.ledger.subscription_models import OutputState
from exporter.settings.reload import describe_config_error, describe_restart_settings

NOT_COVERED = "not covered"
"""The reason of time that the source never offered. It moves the feed's start, and is no gap."""

type State = Literal["ok", "catching_up", "paused", "blocked", "failing", "stalled"]
type Cause = Literal[
    "redis_error",
    "paused",
    "no_worker",
    "unserved_queue",
    "unconfigured",
    "ledger_damaged",
    "queue_error",
    "config_conflict",
    "clock_skew",
    "read_error",
    "throttled",
    "no_schedule",
    "output_unserved",
    "output_error",
    "output_stalled",
    "dead_letters",
    "queue_full",
    "queue_blocked",
    "consumer_timeout",
    "no_progress",
    "gap",
    "silence",
    "over_quota",
    "reread_overdue",
    "backlog",
]

EXPECTED_CAUSES: frozenset[Cause] = frozenset({"paused", "unconfigured", "backlog"})
"""The causes that need no attention."""


class Health(NamedTuple):
    state: State
    cause: Cause | None = None
    """None only if `state` is `ok`."""
    detail: str = ""
    """The cause and its remedy, as one line."""

    @property
    def needs_attention(self) -> bool:
        return self.cause is not None and self.cause not in EXPECTED_CAUSES


class DeploymentState(NamedTuple):
    """The facts that apply to every feed."""

    now: int
    worker_count: int
    lost_worker_count: int
    """Workers whose heartbeat expired in the last 15 minutes without a shutdown."""
    unserved_queues: list[str]
    is_beat_running: bool
    redis_error: str | None
    """Why Redis refuses writes or multi-key scripts, with the remedy."""
    config_errors: tuple[str, ...] = ()
    """Why running workers have refused their config file, and keep their previous settings."""
    restart_settings: tuple[str, ...] = ()
    """The settings whose new value some running worker applies only after a restart."""

    @property
    def config_problems(self) -> list[str]:
        """One line with its remedy for each of the two fields above. Each needs attention."""
        lines = list(map(describe_config_error, self.config_errors))
        if self.restart_settings:
            lines.append(describe_restart_settings(self.restart_settings))
        return lines


@dataclass(frozen=True)
class FeedProgress:
    """A feed's snapshot, and the figures that derive from it."""

    snapshot: FeedSnapshot
    now: int
    quota_share: float
    """The demand on the feed's most loaded rate limit bucket, as a fraction of its limit."""

    @property
    def config(self) -> FeedConfig:
        return self.snapshot.state.config

    @property
    def start_time(self) -> int:
        uncovered_stops = [gap.stop for gap in self.snapshot.gaps if gap.reason == NOT_COVERED]
        return max([self.snapshot.state.start_time, *uncovered_stops])

    @property
    def gaps(self) -> list[Gap]:
        return [gap for gap in self.snapshot.gaps if gap.reason != NOT_COVERED]

    @property
    def unacknowledged_gaps(self) -> list[Gap]:
        return [gap for gap in self.gaps if not gap.is_acknowledged]

    @property
    def gap_seconds(self) -> int:
        return sum(gap.time_range.seconds for gap in self.gaps)

    @property
    def complete_until(self) -> int:
        """All time from `start_time` up to this second has been read once, or is a gap."""
        return self._or_watermark(self.snapshot.oldest_unread)

    @property
    def final_until(self) -> int:
        """All time from `start_time` up to this second has had its last read, or is a gap.

        Every output has confirmed that time's records, apart from its dead letters.
        """
        snapshot = self.snapshot
        read_until = self._or_watermark(snapshot.ranges[0].start if snapshot.ranges else None)
        if snapshot.oldest_unforwarded is None:
            return read_until
        return min(read_until, max(snapshot.oldest_unforwarded, snapshot.state.start_time))

    def _or_watermark(self, second: int | None) -> int:
        return self.snapshot.state.watermark if second is None else second

    @property
    def lag_seconds(self) -> int:
        return max(0, self.now - self.complete_until)

    @property
    def live_lag_seconds(self) -> int:
        """As `lag_seconds`, but a backfill or replay does not raise it."""
        return max(0, self.now - self._or_watermark(self.snapshot.oldest_live_unread))

    @property
    def reread_lag_seconds(self) -> int:
        """For how long the oldest last re-read has been due."""
        return max(0, self.now - (self.snapshot.last_reread_due_at or self.now))

    @property
    def consumer_lag_seconds(self) -> int:
        return self.snapshot.queue.consumer_lag_seconds

    def get_counter(self, name: str) -> int:
        """Return `delivered`, `duplicates`, `quota_waits`, or a time such as `newest_record_at`."""
        return self.snapshot.counters.get(name, 0)

    def get_labeled_counters(self, family: str) -> dict[str, int]:
        """Return `late` by delay, `requests` by status, or `pending` seconds by priority class."""
        prefix = f"{family}:"
        return {
            name.removeprefix(prefix): value
            for name, value in self.snapshot.counters.items()
            if name.startswith(prefix)
        }

    @property
    def pending_seconds_by_label(self) -> dict[str, int]:
        """Pending seconds under the names that the metrics and `--json` use."""
        pending = self.get_labeled_counters("pending")
        return {label: pending.get(name, 0) for name, label in PRIORITY_CLASS_LABELS.items()}


PRIORITY_CLASS_LABELS = {"live": "fresh", "reread": "reread", "backlog": "backlog"}
"""The documented values of `lane` in the metrics and in `--json`."""


class OutputStatus(NamedTuple):
    name: str
    state: OutputState
    health: Health

    @property
    def is_up(self) -> bool:
        """Whether it takes records. Dead letters below the limit do not stop it."""
        is_rejecting = self.health.cause == "dead_letters" and not self.state.is_at_limit
        return is_rejecting or not self.health.needs_attention


@dataclass(frozen=True)
class FeedStatus(FeedProgress):
    health: Health
    last_error: str | None
    outputs: tuple[OutputStatus, ...] = ()
    """Sorted by name."""


class DeploymentStatus(NamedTuple):
    deployment: DeploymentState
    feeds: list[FeedStatus]
    """Sorted by name."""
    unreadable_feed_ids: list[str]
    """Feeds whose state is damaged or in an earlier format, until a worker that has them runs."""
