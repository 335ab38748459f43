"""The values that the ledger's scripts take and return.

Timestamps are epoch seconds, except that names ending in `_ms` are epoch milliseconds.
"""

from enum import IntEnum, StrEnum, auto
from typing import Literal, NamedTuple

from msgspec import Struct

from exporter.ledger.subscription_models import FeedLabel, OutputState
from exporter.time_range import TimeRange

type PriorityClass = Literal["live", "reread", "backlog"]
type FailureScope = Literal["slice", "feed"]
"""`slice` if the slice's time range may be the cause, `feed` if any slice would fail."""
type RangeKind = Literal["backfill", "optional", "replay"]
"""Why a first read is pending, unless the watermark enqueued it; see lua/shared/ranges.lua."""


class Failure(NamedTuple):
    """The reason of a nack."""

    message: str
    scope: FailureScope
    pause_seconds: float = 0
    """The minimum back-off of the whole feed."""


class QueueConfig(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A feed's record queue, described as data so that no script tests its type."""

    type: str
    key: str
    key_suffix: str | None = None
    """What follows the top-level `queue_key` in `key`. None if `key` does not derive from it."""
    redis_type: str | None = None
    """The expected reply of TYPE. None if the queue stores nothing in Redis."""
    length_command: str | None = None
    max_length: int | None = None
    consumer_timeout: int | None = None


class RateLimitBucket(Struct, frozen=True):
    """A request limit that several feeds share. A `window_seconds` of 0 means no limit."""

    id: str
    request_count: float
    window_seconds: float


class FeedConfig(Struct, frozen=True, kw_only=True):
    """The settings of a feed that the scripts, `status` and workers without credentials need."""

    id: str
    """`<tenant>/<source>`, with the tenant spelled as when its ledger was created."""
    tenant_id: str
    """The tenant as the settings spell it now."""
    tenant_name: str
    source_name: str
    name: str
    """The feed's name in logs and command output."""
    queue: QueueConfig
    timelag: int
    streams: int
    stream_frame: int
    read_delays: tuple[int, ...]
    """0 for the first read, then `rereads`. Never empty, because cjson would encode it as {}."""
    lease_seconds: int
    retention_seconds: int
    min_retention_seconds: int
    max_slice_seconds: int
    max_parallel_slices: int = 8
    max_arrival_delay_seconds: int = 0
    """See `SourceSpec` for these two."""
    page_size: int
    buckets: tuple[RateLimitBucket, ...]
    """The tenant's bucket, then the app's if there is one."""
    identity: str
    """The source's `Identity` as JSON."""
    source_digest: str = ""
    """Of the source's definition. Only a worker with the same one may fetch. Empty allows any."""

    @property
    def label(self) -> FeedLabel:
        return FeedLabel(self.tenant_name, self.tenant_id, self.source_name)

    @property
    def reread_delays(self) -> tuple[int, ...]:
        return self.read_delays[1:]

    @property
    def period(self) -> int:
        return self.streams * self.stream_frame


class _HasTimeRange(Struct, frozen=True):
    start: int
    stop: int

    @property
    def time_range(self) -> TimeRange:
        return TimeRange(self.start, self.stop)


class Lease(_HasTimeRange, frozen=True, kw_only=True, omit_defaults=True):
    """The exclusive right to read one slice. Task messages carry it."""

    feed_id: str
    feed_name: str
    tenant_id: str
    source_name: str
    token: str
    query_start: int
    """Before `start` if the request also looks back over time that awaits a re-read."""
    priority_class: PriorityClass
    lease_seconds: int
    identity: str
    queue: QueueConfig
    source_digest: str = ""
    tenant_name: str = ""
    tenant_guid: str = ""
    """Set by the fetch, for `record_key`, which must not depend on how the tenant is spelled."""
    split_count: int = 2
    """How many slices to split off if this one turns out to be dense."""
    retention_start: int = 0
    is_last_read: bool = False
    is_isolated: bool = False
    """The slice is a single second that fails while other slices succeed."""


class Claim(NamedTuple):
    """A lease whose fetch is to start or resume."""

    lease: Lease
    progress: str | None = None
    """What `LedgerClient.suspend_fetch` stored."""


class LeaseState(Struct, frozen=True):
    """A lease as the ledger stores it; see lua/shared/leases.lua."""

    worker_id: str
    claimed_at_ms: int
    expires_at_ms: int
    page_count: int
    record_count: int


class PendingRange(_HasTimeRange, frozen=True):
    """Time that awaits a read; see lua/shared/ranges.lua."""

    priority_class: PriorityClass
    delay: int
    """The re-read that is pending, in seconds. 0 for a first read."""
    attempt_count: int = 0
    failure_count: int = 0
    error: str | None = None
    retry_at_ms: float = 0
    """The end of its back-off."""
    due_at_ms: int = 0
    lease: LeaseState | None = None


class Gap(_HasTimeRange, frozen=True):
    """Time whose records are known or suspected to be missing; see lua/shared/gaps.lua."""

    reason: str
    recorded_at: int | None = None
    """None for a gap that format 1 recorded."""
    is_acknowledged: bool = False
    """An operator asked for this gap, or has acknowledged it."""


class StagedPage(Struct, frozen=True):
    """Batches of a page that is stored in Redis until it is appended. Task messages carry it."""

    feed_id: str
    page_id: str
    first_batch: int
    last_batch: int

    @property
    def batch_numbers(self) -> range:
        return range(self.first_batch, self.last_batch + 1)

    def select_batches(self, first_batch: int, last_batch: int) -> StagedPage:
        return StagedPage(self.feed_id, self.page_id, first_batch, last_batch)


class FeedSummary(Struct, frozen=True):
    """What a worker monitors of each feed; see lua/summarize_feed.lua."""

    config: FeedConfig
    generation_id: str
    start_time: int
    watermark: int
    oldest_pending: int
    is_active: bool
    """A running worker has this feed in its settings."""
    needs_repair: bool
    queue_length: int
    consumed_count: int
    config_id: str | None = None
    is_paused: bool = False
    is_replay_copy: bool = False
    is_unconfigured: bool = False
    """Its digests expire; see lua/unconfigure_feed.lua."""
    has_conflict: bool = False
    has_dead_letters: bool = False
    baseline: str | None = None
    """What lua/shared/silence.lua has learned, as JSON. It is restored with a lost feed."""


class Volume(Struct, frozen=True):
    """A moving sum over recent live reads."""

    seconds: float
    record_count: float


class ConfigConflict(Struct, frozen=True):
    """Another running worker's settings send this feed to `queue`."""

    queue: QueueConfig
    since: int


class FeedState(Struct, frozen=True):
    """The fields of lua/shared/state.lua that Python reads."""

    config: FeedConfig
    start_time: int
    watermark: int
    advanced_at: int
    volume: Volume
    request_volume: Volume | None = None
    """Counts requests as its records. Set if the source, not `page_size`, sizes the pages."""
    is_paused: bool = False
    is_replay_copy: bool = False
    """A temporary feed that replays a fixed range to another key."""
    error: str | None = None
    error_scope: FailureScope | None = None
    failure_count: int = 0
    """Rounds of failures since the last ack."""
    retry_at_ms: float = 0
    """The end of the whole feed's back-off."""
    silence_start: int | None = None
    clock_skew_seconds: int | None = None
    conflict: ConfigConflict | None = None
    former_queues: dict[str, QueueConfig] = {}
    """By key, the record queues that the feed had under an earlier name or `queue_key`."""


class QueueState(Struct, frozen=True):
    length: int = 0
    is_full: bool = False
    actual_type: str | None = None
    """The key's Redis type, if that differs from the configured one."""
    is_denied: bool = False
    """The ACL denies the key."""
    consumer_lag_seconds: int = 0
    """For how long the queue has held records while its consumer took none."""
    blocked_reason: str | None = None


class FeedSnapshot(Struct, frozen=True):
    """All that the ledger knows about a feed at one time; see lua/describe_feeds.lua."""

    state: FeedState
    queue: QueueState
    is_active: bool
    is_damaged: bool = False
    ranges: list[PendingRange] = []
    """The oldest of the `range_count` pending ranges."""
    range_count: int = 0
    lease_count: int = 0
    gaps: list[Gap] = []
    counters: dict[str, int] = {}
    oldest_unread: int | None = None
    oldest_live_unread: int | None = None
    """As `oldest_unread`, without backfills and replays."""
    last_reread_due_at: int | None = None
    """The earliest time at which a pending range's last re-read is due."""
    outputs: dict[str, OutputState] = {}
    oldest_unforwarded: int | None = None
    """No record of an earlier second awaits an output."""
    bucket_paused_until_ms: float = 0
    """The end of the tenant's last Retry-After. Read only for a feed that fails or is throttled."""


class RequestDenial(StrEnum):
    LOST = auto()
    STORE = auto()
    """The fetch must wait until one of its staged pages is appended."""
    SUSPEND = auto()
    """The fetch must wait for the consumer, the quota or more urgent work."""


class StageResult(StrEnum):
    STAGED = auto()
    COMPLETE = auto()
    """The read has ended and no page awaits its append: the slice can be acked."""
    LOST = auto()


class AppendResult(IntEnum):
    """Ordered so that `max` combines the results of several batches."""

    APPENDED = auto()
    LOST = auto()
    """The lease has ended, or the batch was appended before."""
    COMPLETE = auto()
    """That was the slice's last batch: the slice can be acked."""
    BLOCKED = auto()
    """The queue takes nothing now. The batch is still staged."""
