"""Deletes feeds from the ledger, in Redis calls whose duration does not depend on their size.

A feed stays registered until its last call, so an interrupted removal can be repeated.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import msgspec

from exporter.ledger.models import FeedConfig, FeedState, QueueConfig
from exporter.ledger.scripts import ScriptRunner
from exporter.ledger.subscriptions import SubscriptionClient
from exporter.ledger.tenants import get_ledger_tenant

KEYS_PER_CALL = 500


class RemovalError(Exception):
    """The removal has stopped. The message is one line."""


class FeedQueue(NamedTuple):
    """A record queue that a feed has, or had before its `queue_key` or its name changed."""

    config: QueueConfig
    length: int
    is_shared: bool
    """A feed that stays may have records in it, so it is never deleted."""


class FeedRemoval(NamedTuple):
    feed_id: str
    config: FeedConfig | None
    """None if the feed's state is unreadable."""
    queues: list[FeedQueue]

    @property
    def name(self) -> str:
        return self.config.name if self.config else self.feed_id


class _References(msgspec.Struct, omit_defaults=True):
    stream_keys: list[str]
    """The streams whose subscriptions list the feed."""
    bucket_ids: list[str]
    unused_tenant: str | None = None
    """The spelling in the feed's id, if no other feed has it."""


class FeedRemover:
    def __init__(
        self,
        scripts: ScriptRunner,
        states: Mapping[str, FeedState | None],
        feed_ids: Collection[str],
    ) -> None:
        """`states` has every feed of the ledger by id. `feed_ids` are those to remove."""
        self._scripts = scripts
        others = {key: state for key, state in states.items() if key not in feed_ids}
        other_states = [state for state in others.values() if state]
        other_configs = [state.config for state in other_states]
        self._has_unreadable_feed = len(other_states) < len(others)
        self._used_queue_keys = {key for state in other_states for key in _get_queues(state)}
        self._copy_ids = [feed_id for feed_id in states if "@" in feed_id]
        self._used_bucket_ids = {bucket.id for each in other_configs for bucket in each.buckets}
        self._used_tenants = set(map(get_ledger_tenant, others))
        self.removals = [self._plan_removal(key, states[key]) for key in sorted(feed_ids)]

    def remove_feeds(self, *, delete_queues: bool) -> Iterator[FeedRemoval]:
        """Yield each feed once it is removed. Raises `RemovalError`."""
        for removal in self.removals:
            self._run_script("delete_feed_keys", removal, [])
        keys_by_feed = self._scan_feed_keys()
        streams, _ = SubscriptionClient(self._scripts).list_subscriptions()
        stream_keys = defaultdict(list)
        for key, stream in streams.items():
            for feed_id in set(stream.config.feeds).union(*stream.feed_ids_by_output.values()):
                stream_keys[feed_id].append(key)
        for removal in self.removals:
            keys = self._delete_bulk_keys(removal, keys_by_feed[removal.feed_id])
            keys += self._list_unused_keys(removal, delete_queues=delete_queues)
            tenant = get_ledger_tenant(removal.feed_id)
            references = _References(
                stream_keys[removal.feed_id],
                _list_bucket_ids(removal),
                None if tenant in self._used_tenants else tenant,
            )
            arguments = removal.feed_id, msgspec.json.encode(references)
            self._run_script("remove_feed", removal, keys, *arguments)
            yield removal

    def _plan_removal(self, feed_id: str, state: FeedState | None) -> FeedRemoval:
        if not state:
            return FeedRemoval(feed_id, None, [])
        client, queues = self._scripts.redis, []
        for key, queue in _get_queues(state).items():
            if not queue.length_command:  # A channel or the log stores nothing.
                continue
            # A key of another type is not ours.
            key_type = client.type(key)
            if key_type in {b"none", str(queue.redis_type).encode()}:
                length = client.execute_command(queue.length_command, key)  # type: ignore[no-untyped-call]
                is_shared = key in self._used_queue_keys or self._has_unreadable_feed
                queues.append(FeedQueue(queue, int(length), is_shared))
        return FeedRemoval(feed_id, state.config, queues)

    def _scan_feed_keys(self) -> dict[str, set[str]]:
        """The ledger has no index of expiring digests, nor of keys that a fault has left behind."""
        get_feed_key = self._scripts.keys.get_feed_key
        state_keys = {get_feed_key(each.feed_id): each.feed_id for each in self.removals}
        prefix = get_feed_key("")
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
        keys_by_feed: dict[str, set[str]] = {each.feed_id: set() for each in self.removals}
        for encoded_key in self._scripts.redis.scan_iter(pattern, KEYS_PER_CALL):
            key = encoded_key.decode(errors="replace")
            name = key.removeprefix(prefix)
            # The id of a temporary feed is its live feed's, "@", and any key.
            copy_ids = [each for each in self._copy_ids if f"{name}:".startswith(f"{each}:")]
            feed_id = max(copy_ids, key=len, default=re.split("[:@]", name, maxsplit=1)[0])
            if feed_id in keys_by_feed:
                keys_by_feed[feed_id].add(key)
        for key, feed_id in state_keys.items():
            if key not in keys_by_feed[feed_id] and self._scripts.redis.exists(key):
                raise RemovalError(
                    f"SCAN does not return the key {key}; give redis_url the address of its shard"
                )
        return keys_by_feed

    def _delete_bulk_keys(self, removal: FeedRemoval, keys: set[str]) -> list[str]:
        """Delete the keys of which a feed can have any number. Return the others."""
        feed_key = self._scripts.keys.get_feed_key(removal.feed_id)
        prefixes = f"{feed_key}:digests:", f"{feed_key}:page:", f"{feed_key}@"
        bulk_keys = {key for key in keys if key.startswith(prefixes)}
        for chunk in batched(bulk_keys, KEYS_PER_CALL, strict=False):
            self._run_script("delete_feed_keys", removal, chunk)
        return list(keys - bulk_keys)

    def _list_unused_keys(self, removal: FeedRemoval, *, delete_queues: bool) -> list[str]:
        get_global_key, keys = self._scripts.keys.get_global_key, []
        for bucket_id in set(_list_bucket_ids(removal)) - self._used_bucket_ids:
            keys.append(get_global_key("bucket", bucket_id))
            keys += [get_global_key("bucket", bucket_id, part) for part in ("sent", "waiters")]
        queue_keys = {queue.config.key for queue in removal.queues}
        queue_keys |= {removal.config.queue.key} if removal.config else set()
        keys += [get_global_key("queue", key) for key in queue_keys - self._used_queue_keys]
        if delete_queues:
            keys += [queue.config.key for queue in removal.queues if not queue.is_shared]
        return keys

    def _run_script(
        self, name: str, removal: FeedRemoval, keys: Sequence[str], *arguments: str | bytes
    ) -> None:
        state_key = self._scripts.keys.get_feed_key(removal.feed_id)
        if not self._scripts.run_script(name, [state_key, *keys], *arguments):
            raise RemovalError(f"a running worker has {removal.name} in its settings again")


def _get_queues(state: FeedState) -> dict[str, QueueConfig]:
    """Return by key each record queue that may have records of the feed."""
    return {state.config.queue.key: state.config.queue} | state.former_queues


def _list_bucket_ids(removal: FeedRemoval) -> list[str]:
    """Return the feed's buckets, then its tenant's under the spelling in the feed's id."""
    if not removal.config:
        return []
    bucket_ids = [bucket.id for bucket in removal.config.buckets]
    quota_group = bucket_ids[0].partition("/")[2]
    return [*bucket_ids, f"{get_ledger_tenant(removal.feed_id)}/{quota_group}"]
