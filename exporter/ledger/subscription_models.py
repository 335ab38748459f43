"""The values that the scripts of the outputs take and return; see lua/shared/subscriptions.lua."""

from typing import NamedTuple

from msgspec import Struct

FIRST_ID = "0-0"
"""Precedes the id of every stream entry."""

type StreamEntry = tuple[bytes, list[bytes]]
"""`(entry_id, fields)`. Names and values alternate in `fields`, as Redis sends them."""


class FeedLabel(Struct, frozen=True, array_like=True):
    """The names under which an output stores a record."""

    tenant_name: str
    tenant_id: str
    source_name: str


class StreamConfig(Struct, frozen=True):
    feeds: dict[str, FeedLabel]
    """By id, the feeds that append to the stream, that last did, or whose entries it still has."""
    max_length: int | None = None


class SubscriptionConfig(Struct, frozen=True, kw_only=True, omit_defaults=True):
    feed_ids: dict[str, bool]
    """The stream's feeds that the output selects on any running worker, as a Lua set."""
    batch_max_bytes: int
    batch_timeout_ms: int
    dead_letter_limit: int
    max_length: int | None = None
    digest: str = ""
    """Of the other fields, because Lua cannot compare tables."""


class OutputFilter(Struct, frozen=True):
    """The feeds that a running worker's output selects."""

    name: str
    tenants: tuple[str, ...] | None
    sources: tuple[str, ...] | None


class SavedBatch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One feed's entries in a range of ids. It is saved before it is sent, so a retry is equal."""

    label: FeedLabel
    after_id: str
    """The group's last-delivered-id cannot pass this id until the batch is confirmed."""
    first_id: str
    last_id: str
    record_count: int
    byte_count: int
    is_unlabeled: bool = False
    """The entries have only `body`, so `label` derives from the stream's feeds."""
    entry_ids: tuple[str, ...] | None = None
    """The unconfirmed entries, after the destination has confirmed the others."""
    dead_letter_feed_id: str | None = None
    """Set if the ids are those of this feed's dead letters."""


class SubscriptionLease(Struct, frozen=True, kw_only=True):
    """The exclusive right to forward one stream to one output."""

    output_name: str
    stream_key: str
    token: str
    lease_ms: int
    cursor_id: str
    cursor_offset: int
    feed_ids: dict[str, bool]
    """As in `SubscriptionConfig`. In a rollout, the forwarder's own settings may select fewer."""
    dead_letter_room: int
    """How many more dead letters reach the limit."""
    retries: dict[str, str]
    """By feed id, the id of the last dead letter to send again."""
    tenant_aliases: dict[str, str]
    """See `TenantRegistry.get_aliases`."""
    failure_count: int = 0


class SubscriptionClaim(NamedTuple):
    lease: SubscriptionLease
    stream: StreamConfig
    batches: list[SavedBatch]


class Release(Struct, frozen=True, omit_defaults=True):
    backoff_ms: int | None = None


class ForwardProgress(Struct, kw_only=True, omit_defaults=True):
    """The argument of lua/save_subscription.lua. Counts are since the last save."""

    save_number: int
    cursor_id: str
    cursor_offset: int
    confirmed_id: str
    batched_count: int
    """The stream's entries in the unconfirmed batches."""
    batched_bytes: int
    """The size of the entries that the cursor has passed."""
    accepted_counts: dict[str, int]
    """By feed id."""
    resolved_dead_letters: dict[str, list[str]]
    """By feed id, the dead letters that were accepted or rejected again."""
    failure_count: int
    error: str | None = None
    release: Release | None = None


class DeadLetter(NamedTuple):
    feed_id: str
    label: FeedLabel
    body: bytes
    record_key: bytes
    epoch_second: int | None
    reason: str


class OutputState(Struct, frozen=True):
    """One output of a feed; see lua/shared/output_states.lua. Feeds on one stream share counts."""

    pending_count: int = 0
    lag_seconds: int = 0
    """For how long the oldest unconfirmed record has been in the stream."""
    idle_seconds: int = 0
    """For how long records have been pending while the output confirmed none."""
    batch_timeout_seconds: int = 0
    dead_letter_count: int = 0
    is_at_limit: bool = False
    """The output has paused, because it has the maximum number of dead letters."""
    is_served: bool = False
    """A running worker with this output serves the forward queue."""
    is_removed: bool = False
    """Only the output's dead letters remain."""
    error: str | None = None
    retry_at_ms: float | None = None
    """The end of the back-off after `error`. None while a forwarder has the lease."""
