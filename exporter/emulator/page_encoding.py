"""Serializes a page to JSON and gzips it, splicing in precompressed blocks.

A deflate block that ends in a full flush has no back-references outside itself. Any sequence of
such blocks is therefore a valid stream, whose CRC can be combined from the blocks' CRCs.
"""

import json
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import msgspec
from isal import isal_zlib

from . import templates
from .feed import Segment
from .nonce import append_nonce
from .series import GeneratedSeries, Series

# Larger blocks compress better, but leave more records to compress at each end of a page.
_RECORDS_PER_BLOCK = 50
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_LAST_BLOCK = b"\x03\x00"
_MEBIBYTE = b" " * 2**20


class PageFormat(NamedTuple):
    use_gzip: bool = True
    pretty_print: bool = False
    include_new_enum_members: bool = True
    is_oversized: bool = False
    nonce: int | None = None


class _Block(NamedTuple):
    deflated: bytes
    crc: int
    size: int


def precompress_series(series: GeneratedSeries, *, newest_first: bool) -> None:
    """Cache the blocks of `series` in the default format. Other formats are cached on first use."""
    for indices in _split_at_blocks(series.indices[:: -1 if newest_first else 1]):
        _encode_part(series, indices, PageFormat())


def encode_page(
    segments: list[Segment], context: str, next_link: str | None, page_format: PageFormat
) -> bytes:
    envelope = {"@odata.context": context} | ({"@odata.nextLink": next_link} if next_link else {})
    newline = b"\r\n  " if page_format.pretty_print else b""
    prefix = json.dumps(envelope).encode()[:-1] + b',%b"value":[%b' % (newline, newline)
    parts: list[bytes | _Block] = [prefix]
    for series, segment_indices in segments:
        for indices in (
            _split_at_blocks(segment_indices) if series.is_precompressed else [segment_indices]
        ):
            parts += [_encode_part(series, indices, page_format), b"," + newline]
    if segments:
        parts.pop()
    if page_format.is_oversized:
        parts += [_deflate_text(_MEBIBYTE) if page_format.use_gzip else _MEBIBYTE] * 65
    parts.append(b"]%b}" % newline)
    return _build_gzip_stream(parts) if page_format.use_gzip else _join_text(parts)


def _split_at_blocks(indices: range) -> Iterator[range]:
    while indices:
        offset = indices[0] % _RECORDS_PER_BLOCK
        size = _RECORDS_PER_BLOCK - offset if indices.step > 0 else offset + 1
        yield indices[:size]
        indices = indices[size:]


def _encode_part(series: Series, indices: range, page_format: PageFormat) -> bytes | _Block:
    is_cacheable = page_format.use_gzip and page_format.nonce is None
    if is_cacheable and series.is_precompressed and len(indices) == _RECORDS_PER_BLOCK:
        return _compress_block(series, indices, page_format)
    return _serialize_records(series, indices, page_format)


@cache
def _compress_block(series: Series, indices: range, page_format: PageFormat) -> _Block:
    return _deflate_text(_serialize_records(series, indices, page_format))


def _serialize_records(series: Series, indices: range, page_format: PageFormat) -> bytes:
    records = map(series.render_record, indices)
    if not page_format.include_new_enum_members:
        records = map(partial(templates.hide_new_enum_members, series.source), records)
    if page_format.nonce is not None:
        records = map(partial(append_nonce, nonce=page_format.nonce), records)
    if page_format.pretty_print:
        return b",\r\n".join(map(_indent_record, records))
    return b",".join(records)


def _indent_record(record: bytes) -> bytes:
    with suppress(msgspec.DecodeError):  # A malformed record is served unchanged.
        record = msgspec.json.format(record).replace(b"\n", b"\r\n    ")
    return record


def _join_text(parts: Iterable[bytes | _Block]) -> bytes:
    return b"".join(part for part in parts if isinstance(part, bytes))


def _deflate_text(text: bytes) -> _Block:
    compressor = isal_zlib.compressobj(1, isal_zlib.DEFLATED, -15)
    deflated = compressor.compress(text) + compressor.flush(isal_zlib.Z_FULL_FLUSH)
    return _Block(deflated, isal_zlib.crc32(text), len(text))


_COMMA = _deflate_text(b",")


def _build_gzip_stream(parts: list[bytes | _Block]) -> bytes:
    blocks: list[_Block] = []
    for part_type, group in groupby(parts, type):
        if part_type is bytes:
            text = _join_text(group)
            blocks.append(_COMMA if text == b"," else _deflate_text(text))
        else:
            blocks += (part for part in group if isinstance(part, _Block))
    crc = 0
    for block in blocks:
        crc = isal_zlib.crc32_combine(crc, block.crc, block.size)
    trailer = struct.pack("<II", crc, sum(block.size for block in blocks))
    return b"".join([_GZIP_HEADER, *(block.deflated for block in blocks), _LAST_BLOCK, trailer])
