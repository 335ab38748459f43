import pytest
import redis

from exporter.redis.command_packer import CommandPacker


@pytest.mark.parametrize(
    "command",
    [
        ("PING",),
        ("SCRIPT LOAD", "return 1"),
        (b"SET", "ключ", -1, 0.1, b"", b"a b\r\n$1\r\n\xff"),
        ("RPUSH", "key", memoryview(b"records")[1:-1], bytearray(b"x" * 10_000)),
    ],
)
def test_a_command_has_the_same_bytes_as_with_the_default_packer(command):
    expected = b"".join(redis.Connection().pack_command(*command))
    assert CommandPacker().pack(*command) == [expected]


@pytest.mark.parametrize("argument", [None, True, ["list"]])
def test_an_argument_of_an_unsupported_type_is_rejected(argument):
    with pytest.raises(redis.DataError):
        CommandPacker().pack("SET", "key", argument)
