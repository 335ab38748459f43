"""A record field that differs between responses and is not part of the record's identity."""

import re

_FIELD_NAME = b'"responseNonce"'
_FIELD_PATTERN = re.compile(rb",%b:\d+(?=}$)" % _FIELD_NAME)


def append_nonce(record: bytes, nonce: int) -> bytes:
    """Add the field to `record`, unless it is malformed or has no other field."""
    if not record.endswith(b"}") or b":" not in record:
        return record
    return b"%b,%b:%d}" % (record[:-1], _FIELD_NAME, nonce)


def remove_nonce(compact_record: bytes) -> bytes:
    return _FIELD_PATTERN.sub(b"", compact_record)
