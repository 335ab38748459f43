"""Serializes Redis commands, with one copy of each argument."""

from collections.abc import Callable
from typing import Any

from redis.connection import Encoder  # type: ignore[attr-defined]

_encoder = Encoder("utf-8", "strict", decode_responses=False)  # type: ignore[no-untyped-call]
_encode_argument: Callable[[object], bytes] = _encoder.encode
_BUFFER_TYPES = frozenset({bytes, memoryview})


class CommandPacker:
    """A `command_packer` for redis-py, whose default takes three times as long on a page."""

    def pack(self, command: str | bytes, *arguments: Any) -> list[bytes]:
        """A `memoryview` argument must have items of one byte."""
        values = _encode_argument(command).split()  # As in "SCRIPT LOAD".
        values += [
            argument if type(argument) in _BUFFER_TYPES else _encode_argument(argument)
            for argument in arguments
        ]
        parts = [b"\r\n"] * (2 * len(values) + 2)
        parts[0] = b"*%d" % len(values)
        parts[1:-1:2] = [b"\r\n$%d\r\n" % len(value) for value in values]
        parts[2::2] = values
        return [b"".join(parts)]
