"""Sends events to Splunk's HTTP Event Collector (HEC).

Each request names a channel. If the token has indexer acknowledgement, the reply has an `ackId`,
and the events are confirmed only once the collector reports that id as indexed.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from exporter.microsoft.errors import sanitize_text
from exporter.outputs.base import Batch, BatchResult, Output, OutputError, build_partial_result
from exporter.outputs.encoding import encode_json, encode_open_object
from exporter.outputs.formats import Formatter
from exporter.outputs.http_client import HttpClient, Reply
from exporter.outputs.templates import expand_template
from exporter.settings import Settings
from exporter.settings.outputs import OutputConfig
from exporter.time_range import DAY_SECONDS

EVENT_PATH = "/services/collector/event"
ACK_PATH = "/services/collector/ack"
MAX_SAFE_REQUEST_BYTES = 1_000_000
"""Splunk Cloud reports a request that is too large as invalid data, not with 413."""
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.02, 10
MAX_POLL_OUTAGE_SECONDS = 15
"""A failed poll is repeated for this long, since sending the batch again may duplicate it."""

SUCCESS_CODES = {0, 24, 25}
NO_DATA_CODE, INVALID_DATA_CODE, INCORRECT_INDEX_CODE = 5, 6, 7
INVALID_EVENT_CODES = {INVALID_DATA_CODE, 12, 13, 15}
TOKEN_CODES = {1, 2, 3, 4, 21, 22}
CHANNEL_CODES = {10, 11, 28}
ACKS_DISABLED_CODE = 14


class _Channel(NamedTuple):
    """Has its own client, whose cookies keep a load balancer on the indexer that holds its acks."""

    headers: dict[str, str]
    client: HttpClient


class SplunkHecOutput(Output):
    def __init__(self, config: OutputConfig, settings: Settings) -> None:
        self._config = config
        self._timeout_seconds = settings.http_timeout
        self._formatter = Formatter(config.format, settings)
        self._idle_channels: list[_Channel] = []

    def send_batch(self, batch: Batch) -> BatchResult:
        events = self._build_events(batch)
        rejections: dict[int, str] = {}
        start = 0
        try:
            with self._acquire_channel() as channel:
                while start < len(events):
                    reply = channel.client.post_lines(EVENT_PATH, events[start:], channel.headers)
                    received_count = _count_received_events(reply, len(events) - start)
                    if received_count and (ack_id := _get_integer(reply, "ackId")) is not None:
                        self._wait_for_ack(channel, ack_id)
                    unsent_events = events[start:]
                    start += received_count
                    if start < len(events):
                        rejections[start] = _get_rejection_reason(reply, unsent_events)
                        start += 1
        except OutputError as error:
            return build_partial_result(batch, rejections, range(start, len(events)), error)
        return BatchResult(rejections=rejections)

    def check_connection(self) -> str:
        with self._acquire_channel() as channel:
            reply = channel.client.send_request("POST", EVENT_PATH, b"", channel.headers)
            if _get_integer(reply, "code") not in {NO_DATA_CODE, *SUCCESS_CODES}:
                raise _build_error(reply)
        return "the token is accepted"

    def close_connections(self) -> None:
        for channel in self._idle_channels:
            channel.client.close_connections()

    @contextmanager
    def _acquire_channel(self) -> Iterator[_Channel]:
        """Yield a channel for exclusive use, and discard it after an error.

        Ack ids restart at 0 with the indexer, so a shared channel could confirm the wrong batch.
        """
        try:
            channel = self._idle_channels.pop()
        except IndexError:
            channel = _Channel(
                {"X-Splunk-Request-Channel": str(uuid.uuid4()), "Content-Type": "application/json"},
                HttpClient(self._config, self._timeout_seconds, "Splunk", self._config.token),
            )
        try:
            yield channel
        except BaseException:
            channel.client.close_connections()
            raise
        self._idle_channels.append(channel)

    def _build_events(self, batch: Batch) -> list[bytes]:
        seconds = batch.epoch_seconds
        days = {second // DAY_SECONDS for second in seconds}
        prefixes = {day: self._encode_metadata(batch, day) for day in days}
        return [
            b'%b"%b"},"time":%d,"event":%b}'
            % (prefixes[second // DAY_SECONDS], record[1], second, line)
            for record, second, line in zip(
                batch.records, seconds, self._formatter.format_batch(batch), strict=True
            )
        ]

    def _encode_metadata(self, batch: Batch, epoch_day: int) -> bytes:
        """Encode an event up to the value of the indexed field `record_key`."""
        sourcetype = self._config.sourcetype or self._get_default_sourcetype(batch)
        metadata: dict[str, object] = {
            "host": batch.tenant_name,
            "source": batch.source_name,
            "sourcetype": expand_template(sourcetype, batch, epoch_day),
        }
        if self._config.index:
            metadata["index"] = expand_template(self._config.index, batch, epoch_day).lower()
        fields: dict[str, object] = {"tenant": batch.tenant_name, "tenant_id": batch.tenant_id}
        return encode_open_object(metadata, "fields") + encode_open_object(fields, "record_key")

    def _get_default_sourcetype(self, batch: Batch) -> str:
        """Return the name under which Splunk's add-ons parse this source in this format."""
        if self._formatter.format_name == "envelope":
            return "graph:envelope"
        if self._formatter.get_category(batch):
            return "azure:monitor:aad"
        source_name = self._formatter.get_base_source_name(batch)
        if source_name.startswith("signins"):
            return "azure:aad:signin"
        if source_name.startswith("m365_"):
            return "o365:management:activity"
        return "azure:aad:audit" if source_name == "directory_audits" else "graph:{source}"

    def _wait_for_ack(self, channel: _Channel, ack_id: int) -> None:
        started_at = replied_at = time.monotonic()
        deadline = started_at + self._config.ack_timeout
        delay = 0.0
        while (now := time.monotonic()) < deadline:
            time.sleep(min(delay, deadline - now))
            delay = min(max((now - started_at) / 2, delay, MIN_POLL_SECONDS), MAX_POLL_SECONDS)
            reply = None
            try:
                body = encode_json({"acks": [ack_id]})
                reply = channel.client.send_request("POST", ACK_PATH, body, channel.headers)
                if not reply.is_success or not isinstance(reply.document.get("acks"), dict):
                    raise _build_error(reply)
            except OutputError as error:
                is_final = reply and reply.status_code == 400
                if is_final or time.monotonic() - replied_at > MAX_POLL_OUTAGE_SECONDS:
                    raise OutputError(f"the acknowledgement cannot be read: {error}") from None
                time.sleep(min(error.retry_after_seconds or 0, MAX_POLL_OUTAGE_SECONDS))
                continue
            if reply.document["acks"].get(str(ack_id)) is True:
                return
            replied_at = time.monotonic() + delay
        raise OutputError(
            f"Splunk did not acknowledge the events within ack_timeout "
            f"({self._config.ack_timeout:g}s). Check the indexers, and that a load balancer in "
            "front of them has sticky sessions"
        )


def _get_integer(reply: Reply, key: str) -> int | None:
    value = reply.document.get(key)
    return value if type(value) is int else None


def _get_invalid_event_index(reply: Reply, event_count: int) -> int | None:
    """Return the index of the event at which the collector stopped, if the reply names one."""
    code, number = _get_integer(reply, "code"), _get_integer(reply, "invalid-event-number")
    if reply.status_code != 400 or number is None:
        return None
    if code == INCORRECT_INDEX_CODE:
        number -= 1  # Only this code counts from 1.
    elif code not in INVALID_EVENT_CODES:
        return None
    return number if 0 <= number < event_count else None


def _count_received_events(reply: Reply, event_count: int) -> int:
    if reply.is_success and _get_integer(reply, "code") in SUCCESS_CODES:
        return event_count
    return _get_invalid_event_index(reply, event_count) or 0


def _get_rejection_reason(reply: Reply, events: list[bytes]) -> str:
    """Return why the reply rejects one of `events`. Raise `OutputError` if it has another cause."""
    code = _get_integer(reply, "code")
    if reply.status_code != 400 or code not in INVALID_EVENT_CODES:
        raise _build_error(reply)
    names_event = _get_invalid_event_index(reply, len(events)) is not None
    if code == INVALID_DATA_CODE:
        exceeds_safe_size = sum(map(len, events)) > MAX_SAFE_REQUEST_BYTES
        if exceeds_safe_size or (len(events) > 1 and not names_event):
            raise _build_error(reply, is_too_large=True)
    if not names_event:
        raise _build_error(reply)
    return str(_build_error(reply))


def _build_error(reply: Reply, *, is_too_large: bool = False) -> OutputError:
    if (code := _get_integer(reply, "code")) is None:
        remedy = "That is not a reply of an HTTP Event Collector; check url"
        return reply.build_error(remedy=remedy if reply.is_success else None)
    remedy = ""
    if code in TOKEN_CODES:
        remedy = f"Set {reply.credential_key} to an HEC token that is enabled"
    elif code == INCORRECT_INDEX_CODE:
        remedy = "Create the index and allow it for the token, or change index"
    elif code in CHANNEL_CODES:
        remedy = "Check that each proxy passes on the header X-Splunk-Request-Channel"
    elif code == ACKS_DISABLED_CODE:
        remedy = "Give the token the same indexer acknowledgement setting on every indexer"
    text = sanitize_text(reply.mask_secrets(str(reply.document.get("text", ""))))
    return reply.build_error(f"{text} (code {code})".strip(), remedy, is_too_large=is_too_large)
