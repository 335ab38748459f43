"""Outputs' subscriptions to streams. The scripts' headers give the details."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched, chain
from typing import Any, NamedTuple

import msgspec
import redis

from exporter.ledger.scripts import Argument, Call, ScriptRunner
from exporter.ledger.subscription_models import (
    DeadLetter,
    ForwardProgress,
    OutputFilter,
    SavedBatch,
    StreamConfig,
    StreamEntry,
    SubscriptionClaim,
    SubscriptionConfig,
    SubscriptionLease,
)
from exporter.settings.outputs import OutputConfig

_encode_json = msgspec.json.Encoder(order="deterministic").encode
_decode_lease = msgspec.json.Decoder(SubscriptionLease).decode
_decode_stream = msgspec.json.Decoder(StreamConfig).decode
_decode_subscription = msgspec.json.Decoder(SubscriptionConfig).decode
_decode_batches = msgspec.json.Decoder(list[SavedBatch]).decode
_decode_filter = msgspec.json.Decoder(OutputFilter).decode


class ForwardedStream(NamedTuple):
    config: StreamConfig
    feed_ids_by_output: dict[str, set[str]]


class StreamUpdate(NamedTuple):
    key: str
    stream: StreamConfig
    subscriptions: Mapping[str, SubscriptionConfig]
    removed_outputs: Sequence[str]
    is_unused: bool


class SubscriptionClient:
    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts
        # redis-py would build a dict for each entry, which costs a tenth of forwarding it.
        self._entry_client = redis.Redis(connection_pool=scripts.redis.connection_pool)
        self._entry_client.set_response_callback("XRANGE", lambda reply, **_: reply)

    def announce_outputs(self, filters: Iterable[OutputFilter], *, is_forwarder: bool) -> None:
        encoded_filters = map(_encode_json, filters)
        self._scripts.run_script("announce_outputs", [], int(is_forwarder), *encoded_filters)

    def list_subscriptions(self) -> tuple[dict[str, ForwardedStream], list[OutputConfig]]:
        """Return the streams that have a subscription, and the outputs of the running workers."""
        rows, filters = self._scripts.run_script("list_subscriptions", [])
        streams = {
            key.decode(): ForwardedStream(
                _decode_stream(config),
                {
                    name.decode(): set(_decode_subscription(subscription).feed_ids)
                    for name, subscription in batched(fields, 2, strict=True)
                },
            )
            for key, config, fields in rows
        }
        return streams, list(map(_decode_output, filters))

    def list_running_outputs(self, output_name: str) -> list[OutputConfig]:
        """Return the filters that the workers have announced for this output."""
        key = self._scripts.keys.get_global_key("output_filters")
        filters: Any = self._scripts.redis.zrange(key, 0, -1)
        return [output for output in map(_decode_output, filters) if output.name == output_name]

    def sync_subscriptions(self, updates: Iterable[StreamUpdate]) -> list[Exception]:
        """Return the errors. An error on one stream does not affect the others."""
        calls: list[Call] = [
            ([key], (*map(_encode_json, (stream, configs, removed_outputs)), int(is_unused)))
            for key, stream, configs, removed_outputs, is_unused in updates
        ]
        replies = self._scripts.run_pipelined(self._scripts.get_script("sync_subscriptions"), calls)
        return [reply for reply in replies if isinstance(reply, Exception)]

    def dispatch_outputs(self, output_names: Sequence[str]) -> tuple[list[str], float]:
        """Return an output's name for each message to send, and the seconds until more is due."""
        wait_ms, counts = self._scripts.run_script("dispatch_outputs", [], *output_names)
        pairs = zip(output_names, counts, strict=True)
        return [name for name, count in pairs for _ in range(count)], wait_ms / 1000

    def claim_subscription(
        self, output_name: str, lease_seconds: int, *, is_message: bool
    ) -> SubscriptionClaim | None:
        arguments = output_name, secrets.token_hex(8), lease_seconds * 1000, int(is_message)
        if not (reply := self._scripts.run_script("claim_subscription", [], *arguments)):
            return None
        lease, stream, batches = reply
        return SubscriptionClaim(
            _decode_lease(lease), _decode_stream(stream), _decode_batches(batches)
        )

    def save_subscription(
        self,
        lease: SubscriptionLease,
        progress: ForwardProgress,
        batches: Sequence[SavedBatch],
        dead_letters: Sequence[DeadLetter],
    ) -> bool:
        """Return False if the lease is gone."""
        return bool(
            self._scripts.run_script(
                "save_subscription",
                [lease.stream_key],
                *(lease.output_name, lease.token, lease.lease_ms),
                *(_encode_json(progress), _encode_json(batches)),
                *chain.from_iterable(map(_encode_dead_letter, dead_letters)),
            )
        )

    def read_entries(self, key: str, start: str, last_id: str, count: int) -> list[StreamEntry]:
        """`start` and `last_id` are bounds as XRANGE takes them."""
        entries: Any = self._entry_client.xrange(key, start, last_id, count)
        return list(entries)

    def find_last_id(self, key: str, max_id: str) -> str | None:
        """Return the id of the stream's newest entry up to `max_id`."""
        try:
            entries: Any = self._scripts.redis.xrevrange(key, max_id, count=1)
        except redis.ResponseError as error:
            if "WRONGTYPE" not in str(error):
                raise
            return None
        return entries[0][0].decode() if entries else None

    def get_dead_letter_key(self, feed_id: str, output_name: str) -> str:
        return self._scripts.keys.get_feed_key(feed_id, "dead_letters", output_name)


def _decode_output(encoded_filter: bytes) -> OutputConfig:
    return OutputConfig(type="", **msgspec.structs.asdict(_decode_filter(encoded_filter)))


def _encode_dead_letter(dead_letter: DeadLetter) -> tuple[Argument, ...]:
    feed_id, label, body, record_key, second, reason = dead_letter
    names = label.tenant_name, label.tenant_id, label.source_name
    return feed_id, body, *names, record_key, second, reason.encode(errors="replace")
