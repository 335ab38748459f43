"""The state and the message types that all destinations share."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

DEFAULT_TOKEN = "emulated-destination-token-0123456789"


@dataclass(kw_only=True)
class Options:
    token: str = DEFAULT_TOKEN
    """The HEC token, API key, password of the user `exporter`, or bearer token."""
    latency_seconds: float = 0
    keep_records: bool = True
    """If false, records are only counted, and no request is logged."""
    max_body_bytes: int | None = None
    """None for the real service's limit."""
    rejection_marker: bytes | None = None
    """A record that contains these bytes is invalid."""
    indexes: tuple[str, ...] | None = None
    """The indexes that exist. None allows any."""
    use_acks: bool = False
    ack_delay_seconds: float = 0
    """With `use_acks`, the time from receipt until HEC events are indexed."""
    rejection_code: int = 6
    """HEC's code for an event with `rejection_marker`."""
    use_failure_store: bool = False
    is_write_only: bool = False
    """The Elasticsearch user may not read `/`."""


@dataclass(kw_only=True)
class Fault:
    """Replaces the handling of the next `count` requests whose path contains `path`."""

    kind: Literal["reply", "item", "lost_reply", "reset", "stall", "lost_events"] = "reply"
    """`reply` sends `status`, and `item` gives it to the `_bulk` items from `stored_count` on.
    `lost_reply` handles the request and disconnects; `reset` disconnects first. `stall` delays the
    reply. `lost_events` gives HEC events an `ackId`, and never indexes them."""
    count: int | None = 1
    path: str = ""
    status: int = 503
    code: int | None = None
    """HEC's code, which implies `status`."""
    error_type: str = "emulated_exception"
    reason: str = "injected"
    stored_count: int = 0
    """The number of records that are stored before the fault."""
    body: bytes | None = None
    """Replaces the service's own error body."""
    headers: dict[str, str] = field(default_factory=dict)
    delay_seconds: float = 0


class Request(NamedTuple):
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    """By lower-case name."""
    body: bytes
    """Decompressed."""


class Response(NamedTuple):
    status: int
    document: object
    """Sent as JSON, or as it is if it is bytes."""
    headers: tuple[tuple[str, str], ...] = ()


class Destination(ABC):
    """The protocol of one service. Calls are serialized."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._record_count = 0
        self._records: list[bytes] = []

    @abstractmethod
    def handle_request(self, request: Request, fault: Fault | None) -> Response:
        """`fault` is None, or of the kind `reply`, `item` or `lost_events`."""

    def count_records(self) -> int:
        return self._record_count

    def list_records(self) -> list[Any]:
        return [json.loads(record) for record in self._records]

    def store_records(self, records: list[bytes]) -> None:
        self._record_count += len(records)
        if self.options.keep_records:
            self._records += records

    def has_rejection_marker(self, record: bytes) -> bool:
        marker = self.options.rejection_marker
        return marker is not None and marker in record


def is_utf_8(content: bytes) -> bool:
    try:
        return content.isascii() or bool(content.decode())
    except UnicodeDecodeError:
        return False
