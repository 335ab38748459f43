"""Compares delivered records with expected records."""

import re
from collections import Counter
from collections.abc import Iterable
from hashlib import sha1
from typing import NamedTuple

import msgspec

from .model import Audit
from .nonce import remove_nonce

_STRING_OR_SPACE = re.compile(rb'("(?:[^"\\]|\\.)*")|[ \t\r\n]+')
_MAX_EXAMPLES = 3


class RecordVersion(NamedTuple):
    body: bytes
    is_late: bool
    is_superseded: bool
    copies: tuple[bytes, ...] = ()  # other serializations, any of which may replace `body`


def compute_digest(record: bytes) -> bytes:
    """Hash the record's exact bytes, except whitespace outside strings and the response nonce."""
    try:
        compact_record = msgspec.json.format(record, indent=-1)
    except ValueError:  # For example a lone surrogate. The fallback is 20 times slower.
        compact_record = _STRING_OR_SPACE.sub(rb"\1", record)
    return sha1(remove_nonce(compact_record), usedforsecurity=False).digest()


def compare_records(versions: Iterable[RecordVersion], delivered: Counter[bytes]) -> Audit:
    """`delivered` counts digests, so the examples of unexpected records are digests too."""
    audit = Audit()

    def add_example(category: str, record: bytes) -> None:
        if len(examples := audit.examples.setdefault(category, [])) < _MAX_EXAMPLES:
            examples.append(record)

    for body, is_late, is_superseded, copies in versions:
        copy_count = sum(delivered.pop(compute_digest(copy), 0) for copy in (body, *copies))
        if is_superseded and not copy_count:
            audit.superseded += 1
            continue
        audit.expected += 1
        audit.late += is_late
        if not copy_count:
            audit.missing += 1
            add_example("missing", body)
        elif copy_count > 1:
            audit.repeated += copy_count - 1
            add_example("repeated", body)
    audit.unexpected = delivered.total()
    for digest in delivered:
        add_example("unexpected", digest)
    return audit
