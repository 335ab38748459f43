"""Splunk's HTTP Event Collector, with indexer acknowledgement behind a load balancer."""

import itertools
import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from .model import Destination, Fault, Options, Request, Response, is_utf_8

MAX_CLOUD_BODY_BYTES = 5 * 2**20
STICKY_COOKIE = "indexer=1"
REPLIES = {
    0: (200, "Success"),
    1: (403, "Token disabled"),
    2: (401, "Token is required"),
    3: (401, "Invalid authorization"),
    4: (403, "Invalid token"),
    5: (400, "No data"),
    6: (400, "Invalid data format"),
    7: (400, "Incorrect index"),
    8: (500, "Internal server error"),
    9: (503, "Server is busy"),
    10: (400, "Data channel is missing"),
    11: (400, "Invalid data channel"),
    12: (400, "Event field is required"),
    13: (400, "Event field cannot be blank"),
    14: (400, "ACK is disabled"),
    15: (400, "Error in handling indexed fields"),
    21: (400, "Invalid token"),
    22: (400, "Token disabled"),
    23: (503, "Server is shutting down"),
    24: (200, "HEC queue is approaching its capacity limit"),
    25: (200, "HEC ACK is approaching its capacity limit"),
    26: (429, "HEC queue is at capacity and cannot process any more requests"),
    27: (429, "HEC ACK channel is at capacity and cannot process any more requests"),
    28: (400, "Data channel is missing"),
}


class _Event(msgspec.Struct, forbid_unknown_fields=True):
    time: float
    """Splunk would use the time of receipt. Here, an event without a time is invalid."""
    event: msgspec.Raw = msgspec.Raw()
    host: str = ""
    source: str = ""
    sourcetype: str = ""
    index: str | None = None
    fields: dict[str, Any] = {}


_EVENT_DECODER = msgspec.json.Decoder(_Event)


def _build_response(code: int, **members: object) -> Response:
    status, text = REPLIES[code]
    document = {"text": text, "code": code}
    document |= {name.replace("_", "-"): value for name, value in members.items()}
    return Response(status, document, (("Set-Cookie", f"{STICKY_COOKIE}; Path=/"),))


def _split_events(body: bytes) -> Iterator[tuple[bytes, _Event | ValueError | None]]:
    """Yield each event. It is None if it has an unknown key, and an error if it is invalid."""
    for line in filter(None, body.split(b"\n")):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            if is_utf_8(line):
                yield line, _EVENT_DECODER.decode(line)
                continue
        # Slow path: events that are concatenated without a newline, or an invalid one.
        try:
            text = line.decode()
            while text := text.lstrip():
                _, end = json.JSONDecoder().raw_decode(text)
                content, text = text[:end].encode(), text[end:]
                yield content, _EVENT_DECODER.decode(content)
        except (ValueError, msgspec.DecodeError) as error:
            yield line, None if "unknown field" in str(error) else ValueError(error)


class EventCollector(Destination):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._ack_ids: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
        self._unindexed: dict[tuple[str, int], tuple[float, list[bytes]]] = {}
        self._unread_acks: set[tuple[str, int]] = set()

    def handle_request(self, request: Request, fault: Fault | None) -> Response:
        self._index_due_events()
        is_ack_request = request.path == "/services/collector/ack"
        if request.method != "POST" or not (
            is_ack_request or request.path == "/services/collector/event"
        ):
            return Response(404, {"text": "The requested URL was not found", "code": 404})
        if code := self._validate_headers(request):
            return _build_response(code)
        channel = request.headers.get("x-splunk-request-channel", "")
        if fault and fault.kind == "reply":
            if fault.code is None:
                return Response(fault.status, b"<html><body>Gateway error</body></html>")
            if REPLIES[fault.code][0] != 200:
                events = itertools.islice(_split_events(request.body), fault.stored_count)
                self.store_records([content for content, _ in events])
                return _build_response(fault.code)
        if is_ack_request:
            return self._read_acks(request, channel)
        return self._receive_events(request.body, channel, fault)

    def count_records(self) -> int:
        self._index_due_events()
        return super().count_records()

    def list_records(self) -> list[Any]:
        self._index_due_events()
        return super().list_records()

    def _validate_headers(self, request: Request) -> int | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme != "Splunk":
            return 3 if scheme else 2
        if token != self.options.token:
            return 4
        if (channel := request.headers.get("x-splunk-request-channel")) is None:
            return 10 if self.options.use_acks else None
        return None if re.fullmatch(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", channel) else 11

    def _receive_events(self, body: bytes, channel: str, fault: Fault | None) -> Response:
        if not body.strip():
            return _build_response(5)
        if len(body) > (self.options.max_body_bytes or MAX_CLOUD_BODY_BYTES):
            return _build_response(6, invalid_event_number=0)
        received: list[bytes] = []
        code, members = (fault and fault.code) or 0, {}
        for number, (content, event) in enumerate(_split_events(body)):
            if event is None:  # Splunk drops the rest, and reports success.
                break
            if error_code := self._validate_event(content, event):
                code, members = error_code, {"invalid_event_number": number + (error_code == 7)}
                break
            received.append(content)
        if not self.options.use_acks:
            self.store_records(received)
        elif received:
            ack_id = members["ackId"] = next(self._ack_ids[channel])
            if not (fault and fault.kind == "lost_events"):
                due_at = time.monotonic() + self.options.ack_delay_seconds
                self._unindexed[channel, ack_id] = due_at, received
        return _build_response(code, **members)

    def _validate_event(self, content: bytes, event: _Event | ValueError) -> int | None:
        if isinstance(event, ValueError):
            return 6
        if self.has_rejection_marker(content):
            return self.options.rejection_code
        if len(event.event) <= 2 and bytes(event.event) != b"{}":
            return 13 if event.event else 12
        if any(isinstance(value, dict) for value in event.fields.values()):
            return 15
        indexes = self.options.indexes
        return 7 if event.index and indexes is not None and event.index not in indexes else None

    def _read_acks(self, request: Request, channel: str) -> Response:
        if not self.options.use_acks:
            return _build_response(14)
        try:
            ack_ids = msgspec.json.decode(request.body, type=dict[str, list[int]])["acks"]
        except msgspec.DecodeError, KeyError:
            return _build_response(6)
        # Without the cookie, the request reaches an indexer that does not know the channel.
        is_sticky = STICKY_COOKIE in request.headers.get("cookie", "")
        statuses = {
            ack_id: is_sticky and (channel, ack_id) in self._unread_acks for ack_id in ack_ids
        }
        self._unread_acks -= {(channel, ack_id) for ack_id in ack_ids if statuses[ack_id]}
        return Response(200, {"acks": statuses})

    def _index_due_events(self) -> None:
        for key, (due_at, events) in list(self._unindexed.items()):
            if due_at <= time.monotonic():
                del self._unindexed[key]
                self.store_records(events)
                self._unread_acks.add(key)
