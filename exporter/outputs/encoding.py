"""Encodes JSON values, and joins and compresses lines."""

import json
import re
from collections.abc import Iterable

from isal import isal_zlib

from exporter.outputs.thread_pool import run_in_thread

GZIP_WINDOW_BITS = 31
NDJSON_SUFFIXES = {"none": ".ndjson", "gzip": ".ndjson.gz"}
_ESCAPE_PATTERN = re.compile(
    rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<lone_surrogate>ud[89a-f]..))", re.IGNORECASE
)


def replace_lone_surrogates(content: bytes) -> bytes:
    """Replace each unpaired surrogate escape in JSON, which strict parsers refuse, with U+FFFD."""
    return _ESCAPE_PATTERN.sub(
        lambda match: rb"\ufffd" if match["lone_surrogate"] else match[0], content
    )


def encode_json(value: object) -> bytes:
    """Encode as ASCII. Unlike msgspec, `json` accepts a lone surrogate."""
    return json.dumps(value, separators=(",", ":")).encode()


def encode_open_object(members: dict[str, object], last_key: str) -> bytes:
    """Encode an object up to the value of `last_key`. The caller appends that value and `}`."""
    return encode_json({**members, last_key: 0}).removesuffix(b"0}")


def encode_lines(lines: Iterable[bytes], compression: str) -> bytes:
    """Terminate each line with a newline, and compress the result."""
    content = b"\n".join([*lines, b""])
    if compression == "none":
        return content
    return run_in_thread(lambda: isal_zlib.compress(content, 1, GZIP_WINDOW_BITS))
