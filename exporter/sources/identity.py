"""Splits a JSON page into records and digests them, decoding only their identity fields."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_digest

from exporter.microsoft.errors import TransientError
from exporter.sources.base import NO_TIMESTAMP, Identity, Record, RecordBody
from exporter.sources.bounds import PADDING_SECONDS
from exporter.time_range import TimeRange, parse_timestamp

ALL_TIME = TimeRange(2, 2**32)
"""Contains every readable timestamp. Its padding does not reach `NO_TIMESTAMP`."""
MAX_COPIED_PAGE_BYTES = 4_000_000
"""The records of a larger page are views of its body, which halves its memory."""


class ParsedPage(NamedTuple):
    """The records of one response, classified by their timestamps."""

    records: list[Record]
    """The records of the time range, and those without a readable timestamp."""
    padding_digests: list[bytes]
    """The digests of the adjacent seconds' records, which a padded query also returns."""
    distant_records: list[Record]
    """The records whose timestamp is readable and outside the padded range."""
    timestamps: list[float]
    """The timestamps within the padded range, in response order."""
    next_link: str | None

    @property
    def record_count(self) -> int:
        return len(self.records) + len(self.padding_digests) + len(self.distant_records)

    def list_digests(self, *, include_distant: bool = True) -> list[bytes]:
        records = self.records + self.distant_records if include_distant else self.records
        return [record[3] for record in records] + self.padding_digests


class _Envelope(msgspec.Struct):
    value: list[msgspec.Raw]
    next_link: str | None = msgspec.field(default=None, name="@odata.nextLink")


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_encode_msgpack = msgspec.msgpack.Encoder().encode
_DECODE_ERRORS = (ValueError, TypeError, OverflowError)

# An escaped backslash and a surrogate pair match too, so that neither is read as a lone surrogate.
_SURROGATE_PATTERN = re.compile(rb"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|\\(ud[89a-f]\w\w)")


def parse_page(
    body: bytes,
    time_range: TimeRange,
    time_field: str,
    identity: Identity,
    fallback_identity: Identity | None = None,
    *,
    is_array: bool = False,
) -> ParsedPage:
    """Parse the response to `time_range`'s padded query. Raises `TransientError` if it is no page.

    `fallback_identity`, if given, digests the records that have no readable timestamp.
    With `is_array`, `body` is an array of records without an envelope.
    """
    if b"\n" in body or b"\r" in body:
        # JSON has line breaks only between tokens, so this changes no value.
        body = b"".join(map(bytes.strip, body.splitlines()))
    envelope, record_bodies = _split_envelope(body, _wrap_array if is_array else _decode_envelope)
    decode_fields, raw_attributes = _build_decoder(identity, time_field)
    compact_prefix = b'{"%b":"' % identity.id_field.encode()
    prefix_length = len(compact_prefix)
    start, stop = time_range
    first_second, last_second = start - PADDING_SECONDS, stop + PADDING_SECONDS
    page = ParsedPage([], [], [], [], envelope.next_link or None)
    records, padding_digests, distant_records, timestamps, _ = page
    for decodable, record_body in zip(envelope.value, record_bodies, strict=True):
        # This loop runs once per record, so it avoids calls of Python functions.
        try:
            fields = decode_fields(decodable)
            timestamp, second = _normalize_timestamp(fields.time)
            fields.time = timestamp
            if raw_attributes and record_body[:prefix_length] != compact_prefix:
                _minify_raw_fields(fields, raw_attributes)
            digest = xxh3_64_digest(record_body if fields.id is None else _encode_msgpack(fields))
        except _DECODE_ERRORS:
            second, digest = NO_TIMESTAMP, xxh3_64_digest(record_body)
        if start <= second < stop:
            records.append((record_body, second, False, digest))
            timestamps.append(timestamp)
        elif first_second <= second <= last_second:
            padding_digests.append(digest)
            timestamps.append(timestamp)
        elif second != NO_TIMESTAMP:
            distant_records.append((record_body, second, True, digest))
        else:
            if fallback_identity:
                digest = _compute_digest(bytes(record_body), time_field, fallback_identity)
            records.append((record_body, second, True, digest))
    return page


def _minify_raw_fields(fields: Any, attributes: tuple[str, ...]) -> None:
    """Remove the whitespace between tokens, so that pretty-printing changes no digest."""
    for attribute in attributes:
        if (raw_value := getattr(fields, attribute)) is not None:
            setattr(fields, attribute, msgspec.Raw(msgspec.json.format(raw_value, indent=-1)))


def _compute_digest(record_body: bytes, time_field: str, identity: Identity) -> bytes:
    """Digest one record. The time range only decides which list it is in."""
    page = parse_page(b'{"value":[%b]}' % record_body, ALL_TIME, time_field, identity)
    return page.list_digests()[0]


def _wrap_array(body: bytes) -> _Envelope:
    return _Envelope(_decode_array(body))


def _split_envelope(
    body: bytes, decode_envelope: Callable[[bytes], _Envelope]
) -> tuple[_Envelope, Sequence[RecordBody]]:
    """Return the envelope, whose records msgspec can decode, and the records' original bytes."""
    try:
        envelope = decode_envelope(body)
        if len(body) > MAX_COPIED_PAGE_BYTES:
            return envelope, [memoryview(record) for record in envelope.value]
        return envelope, list(map(bytes, envelope.value))
    except ValueError, RecursionError:
        pass
    # msgspec rejects a whole page for one lone surrogate. A mask of the same length preserves each
    # record's offset, so that its original bytes can be sliced from `body`.
    masked_body = _SURROGATE_PATTERN.sub(
        lambda match: b"_" + match[1] if match[1] else match[0], body
    )
    try:
        envelope = decode_envelope(masked_body)
    except (ValueError, RecursionError) as error:
        raise TransientError(f"the response is not a page of records: {error}") from None
    record_bodies, end_offset = [], 0
    for masked_record in map(bytes, envelope.value):
        start_offset = masked_body.index(masked_record, end_offset)
        end_offset = start_offset + len(masked_record)
        record_bodies.append(body[start_offset:end_offset])
    return envelope, record_bodies


@lru_cache(maxsize=256)
def _normalize_timestamp(value: Any) -> tuple[Any, int]:
    """Return the epoch time and its second, or `value` and `NO_TIMESTAMP` if it is unreadable."""
    try:
        timestamp = parse_timestamp(value) if isinstance(value, str) else -1
    except ValueError:
        timestamp = -1
    return (timestamp, math.floor(timestamp)) if 0 < timestamp < 2**32 else (value, NO_TIMESTAMP)


@cache
def _build_decoder(
    identity: Identity, time_field: str
) -> tuple[Callable[[msgspec.Raw], Any], tuple[str, ...]]:
    """Return a decoder of a record's identity fields, and the attributes that it leaves raw.

    The ledger stores digests of the decoded struct, so its layout is part of the ledger's format.
    """
    key_fields = {"id": identity.id_field, "time": time_field}
    raw_fields = {f"raw_{name}": name for name in sorted(identity.raw_version_fields)}
    version_paths = [
        path for path in identity.version_fields if path.split(".")[0] not in key_fields.values()
    ]
    struct_type = _define_struct(key_fields, version_paths, raw_fields)
    return msgspec.json.Decoder(struct_type).decode, tuple(raw_fields)


def _define_struct(
    key_fields: dict[str, str], version_paths: Iterable[str], raw_fields: dict[str, str]
) -> Any:
    """Define a struct of optional fields. The two mappings give JSON names by attribute."""
    subpaths_by_name: dict[str, list[str]] = {}
    for path in sorted(version_paths):
        name, _, subpath = path.partition(".")
        subpaths_by_name.setdefault(name, []).append(subpath)
    fields: list[Any] = [(attribute, Any, None) for attribute in key_fields]
    for name, subpaths in subpaths_by_name.items():
        field_type = _define_struct({}, subpaths, {}) | None if all(subpaths) else Any
        fields.append((f"v_{name}", field_type, None))
    fields += [(attribute, msgspec.Raw, None) for attribute in raw_fields]
    json_names = key_fields | {f"v_{name}": name for name in subpaths_by_name} | raw_fields
    return msgspec.defstruct("IdentityFields", fields, rename=json_names, gc=False)
