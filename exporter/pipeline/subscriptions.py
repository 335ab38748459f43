"""Keeps the outputs' subscriptions in line with the settings of the running workers."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import msgspec
from xxhash import xxh3_64_hexdigest

from exporter.ledger.keys import FETCH_QUEUE, FORWARD_QUEUE
from exporter.ledger.models import FeedConfig, FeedSummary
from exporter.ledger.subscription_models import (
    FeedLabel,
    OutputFilter,
    StreamConfig,
    SubscriptionConfig,
)
from exporter.ledger.subscriptions import ForwardedStream, StreamUpdate, SubscriptionClient
from exporter.ledger.tenants import TenantRegistry
from exporter.pipeline.output_selection import OutputSelector, resolve_outputs
from exporter.pipeline.runtime import Runtime
from exporter.redis.error_log import log_error
from exporter.settings.outputs import OutputConfig

MAX_DEAD_LETTERS = 10_000
"""Per output and stream. A lower `max_queue_length` replaces it."""
MIN_SYNC_SECONDS = 2
SYNCED_STREAMS_PER_SECOND = 60
REMOVAL_DELAY_SECONDS = 3
"""After an outage of Redis, the other workers get this long to announce their outputs again."""

log = logging.getLogger(__name__)


class SubscriptionMonitor:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._outputs = resolve_outputs(runtime.settings)
        self._client = SubscriptionClient(runtime.scripts)
        self._next_sync_at = 0.0
        self._feed_keys: set[tuple[str, str]] = set()
        self._unclaimed_since: dict[tuple[str, str], float] = {}
        self._last_entry_ids: dict[tuple[str, str], str] = {}
        """By `(stream key, feed id)`, an upper bound of the entries of a feed that has moved."""

    def apply_runtime(self, runtime: Runtime) -> None:
        self._runtime, self._outputs = runtime, resolve_outputs(runtime.settings)
        self._next_sync_at = 0.0

    def announce_outputs(self, task_queues: Collection[str]) -> None:
        if self._outputs:
            filters = [
                OutputFilter(each.name, each.tenants, each.sources) for each in self._outputs
            ]
            self._client.announce_outputs(filters, is_forwarder=FORWARD_QUEUE in task_queues)

    def sync_if_due(self, summaries: Collection[FeedSummary], task_queues: Collection[str]) -> None:
        """A new, restored or moved feed makes it due, because its stream may be trimmed next."""
        feed_keys = {(summary.generation_id, summary.config.queue.key) for summary in summaries}
        if feed_keys == self._feed_keys and time.monotonic() < self._next_sync_at:
            return
        configs = [summary.config for summary in summaries if not summary.is_replay_copy]
        active_ids = {summary.config.id for summary in summaries if summary.is_active}
        stream_count = self._sync_subscriptions(configs, active_ids, task_queues)
        self._feed_keys = feed_keys
        self._next_sync_at = time.monotonic() + max(
            MIN_SYNC_SECONDS, stream_count / SYNCED_STREAMS_PER_SECOND
        )

    def _sync_subscriptions(
        self,
        feed_configs: Collection[FeedConfig],
        active_ids: set[str],
        task_queues: Collection[str],
    ) -> int:
        """Return the number of streams that have a subscription."""
        # An error leaves no earlier observation, so the delay of each removal starts again.
        unclaimed_since, self._unclaimed_since = self._unclaimed_since, {}
        stored_streams, announced_outputs = self._client.list_subscriptions()
        running_outputs = [*self._outputs, *announced_outputs]
        selector = OutputSelector(
            running_outputs, TenantRegistry(self._runtime.scripts).get_aliases()
        )
        used_streams = _group_by_stream(feed_configs)
        ledger_ids = {config.id for config in feed_configs}
        moved_feeds = self._find_moved_feeds(used_streams, stored_streams, ledger_ids)
        running_names = {output.name for output in running_outputs}
        dropped_names: set[str] = set()
        can_remove, now, updates = self._can_remove(task_queues), time.monotonic(), []
        for key in used_streams.keys() | stored_streams.keys():
            stream = used_streams.get(key) or stored_streams[key].config
            appending_ids = stream.feeds.keys() & active_ids if key in used_streams else set()
            stream = msgspec.structs.replace(stream, feeds=stream.feeds | moved_feeds.get(key, {}))
            stored_ids = stored_streams[key].feed_ids_by_output if key in stored_streams else {}
            stored_names, feed_ids = stored_ids.keys(), _select_feeds(selector, stream)
            # A filter cannot name a removed or renamed tenant, whose records may still be pending.
            former_ids = stream.feeds.keys() - appending_ids
            for name in running_names & stored_names:
                if retained_ids := stored_ids[name] & former_ids:
                    feed_ids.setdefault(name, set()).update(retained_ids)
            removed_names = []
            for name in stored_names - feed_ids.keys() if can_remove else ():
                since = self._unclaimed_since[name, key] = unclaimed_since.get((name, key), now)
                removed_names += [name] if now - since >= REMOVAL_DELAY_SECONDS else []
            # Nothing is dropped if the subscription's feeds have moved, and their entries are gone.
            dropped_names |= {name for name in removed_names if stored_ids[name] & {*stream.feeds}}
            configs = {
                output.name: _build_subscription_config(output, stream, feed_ids[output.name])
                for output in self._outputs
                if output.name in feed_ids and (key in used_streams or output.name in stored_names)
            }
            if configs or stored_names:
                is_unused = key not in used_streams
                updates.append(StreamUpdate(key, stream, configs, removed_names, is_unused))
        for error in self._client.sync_subscriptions(updates):
            log_error(error)
        for name in sorted(dropped_names):
            log.warning("The output %s no longer holds the records that no worker sends it", name)
        return len(updates)

    def _find_moved_feeds(
        self,
        used_streams: Mapping[str, StreamConfig],
        stored_streams: Mapping[str, ForwardedStream],
        ledger_ids: set[str],
    ) -> dict[str, dict[str, FeedLabel]]:
        """Return by key the feeds that have left a used stream, while it may have their entries."""
        moved_feeds, last_entry_ids = defaultdict[str, dict[str, FeedLabel]](dict), {}
        for key in used_streams.keys() & stored_streams.keys():
            labels = stored_streams[key].config.feeds
            for feed_id in (labels.keys() - used_streams[key].feeds.keys()) & ledger_ids:
                max_id = self._last_entry_ids.get((key, feed_id), "+")
                if last_id := self._client.find_last_id(key, max_id):
                    last_entry_ids[key, feed_id] = last_id
                    moved_feeds[key][feed_id] = labels[feed_id]
        self._last_entry_ids = last_entry_ids
        return moved_feeds

    def _can_remove(self, task_queues: Collection[str]) -> bool:
        """A worker that does not forward may lack `outputs` although others have them."""
        if self._outputs:
            return FORWARD_QUEUE in task_queues or FETCH_QUEUE in task_queues
        return FORWARD_QUEUE in task_queues and not self._runtime.is_follower


def _group_by_stream(configs: Iterable[FeedConfig]) -> dict[str, StreamConfig]:
    configs_by_key = defaultdict(list)
    for config in sorted(configs, key=lambda config: config.id):
        if config.queue.redis_type == "stream":
            configs_by_key[config.queue.key].append(config)
    return {
        key: StreamConfig({each.id: each.label for each in feeds}, feeds[0].queue.max_length)
        for key, feeds in configs_by_key.items()
    }


def _select_feeds(selector: OutputSelector, stream: StreamConfig) -> dict[str, set[str]]:
    """Return the ids of the stream's feeds that each output name selects, if there are any."""
    feed_ids: dict[str, set[str]] = {}
    for feed_id, label in stream.feeds.items():
        for name in selector.list_output_names(label):
            feed_ids.setdefault(name, set()).add(feed_id)
    return feed_ids


def _build_subscription_config(
    output: OutputConfig, stream: StreamConfig, feed_ids: Iterable[str]
) -> SubscriptionConfig:
    config = SubscriptionConfig(
        feed_ids=dict.fromkeys(sorted(feed_ids), True),
        batch_max_bytes=output.batch_max_bytes,
        batch_timeout_ms=round(output.batch_timeout * 1000),
        dead_letter_limit=min(MAX_DEAD_LETTERS, stream.max_length or MAX_DEAD_LETTERS),
        max_length=stream.max_length,
    )
    return msgspec.structs.replace(config, digest=xxh3_64_hexdigest(msgspec.json.encode(config)))
