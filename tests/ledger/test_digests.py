"""shared/digests.lua, called from a script that deduplicates as append_batch.lua does."""

from importlib.resources import files
from itertools import batched
from random import Random

import pytest

from tests.support import KEY_SPACE

SECOND = 500_000 * 3600 + 7
ADD_LUA = """
local second, digests = tonumber(ARGV[1]), load_digests(tonumber(ARGV[1]))
for i = 2, #ARGV do
  if not has_digest(digests, ARGV[i]) then table.insert(digests.added, ARGV[i]) end
end
store_digests({[second] = digests})
return #digests.added
"""


def get_key(*parts):
    return KEY_SPACE.get_feed_key("feed", *map(str, parts))


def run_lua(client, lua, *arguments):
    directory = files("exporter.ledger") / "lua" / "shared"
    shared = [(directory / f"{name}.lua").read_text() for name in ("base", "digests")]
    source = "\n".join([KEY_SPACE.build_lua_preamble(), *shared, lua])
    return client.register_script(source)([get_key()], arguments)


def add_digests(client, digests, second=SECOND, batch_size=200):
    """Return the number of new digests."""
    batches = batched(digests, batch_size, strict=False)
    return sum(run_lua(client, ADD_LUA, second, *batch) for batch in batches)


def generate_digests(count):
    random = Random(count)
    return [random.randbytes(8) for _ in range(count)]


@pytest.fixture
def client(shared_redis):
    shared_redis.flushall()
    return shared_redis


@pytest.mark.parametrize(("count", "batch_size"), [(1025, 200), (1500, 7), (20_000, 200)])
def test_each_digest_of_a_dense_second_is_new_once(client, count, batch_size):
    digests = generate_digests(count)
    assert add_digests(client, digests, batch_size=batch_size) == count
    assert add_digests(client, digests[::-1]) == 0


@pytest.mark.parametrize("count", [1300, 3000, 20_000])
def test_a_dense_second_has_short_fields_and_under_16_bytes_per_digest(client, count):
    add_digests(client, generate_digests(count))
    assert max(map(len, client.hvals(get_key("digests", "overflow", SECOND)))) < 2000
    keys = client.keys()
    assert sum(client.memory_usage(key, samples=0) for key in keys) < 16 * count


def test_a_format_1_field_of_any_length_is_recognized(client):
    digests = generate_digests(5000)
    client.hset(get_key("digests", SECOND // 3600), SECOND % 3600, b"".join(digests[:4000]))
    assert add_digests(client, digests) == 1000
    assert add_digests(client, digests) == 0


def test_a_match_across_two_digests_is_no_duplicate(client):
    add_digests(client, [b"aaaabbbb", b"ccccdddd"])
    assert add_digests(client, [b"bbbbcccc"]) == 1
    assert add_digests(client, [b"bbbbcccc"]) == 0


@pytest.mark.parametrize("range_seconds", [1, 7200])
def test_deletion_removes_the_overflow_of_its_range_only(client, range_seconds):
    digests = generate_digests(2000)
    for second in SECOND, SECOND + 1:
        add_digests(client, digests, second)
    delete_lua = "delete_digests(tonumber(ARGV[1]), tonumber(ARGV[2]))"

    run_lua(client, delete_lua, SECOND + 1 - range_seconds, SECOND + 1)
    assert not client.exists(get_key("digests", "overflow", SECOND))
    assert add_digests(client, digests, SECOND + 1) == 0

    run_lua(client, delete_lua, SECOND + 1, SECOND + 1 + range_seconds)
    assert client.keys() == []


@pytest.mark.parametrize("key_parts", [("overflow",), ("overflow", SECOND)])
def test_an_overflow_key_of_another_type_is_replaced(client, key_parts):
    client.set(get_key("digests", *key_parts), "damaged")
    digests = generate_digests(2000)
    assert add_digests(client, digests) == 2000
    assert add_digests(client, digests) == 0
