"""Server validation and the write probe, on real servers in each state."""

import re

import pytest
import redis

from exporter.emulator.local import PrivateRedis, find_free_port, wait_until
from exporter.redis.connection import create_client
from exporter.redis.validation import (
    UnsupportedRedisError,
    get_persistence_warning,
    get_server_info,
    probe_writes,
    validate_server,
)
from exporter.settings.redis_address import apply_key_prefix, parse_redis_address
from tests.support import read_documented_acl

KEYS = ["graph_ledger:meta", "ms_graph_exporter"]
ADDRESS = parse_redis_address("redis://127.0.0.1")


@pytest.fixture
def least_privilege_client(server, client):
    """A client with the ACL that docs/redis.rst recommends."""
    client.execute_command("ACL SETUSER exporter", *read_documented_acl("PASSWORD"))
    return create_client(parse_redis_address(server.url.replace("//", "//exporter:PASSWORD@")))


def test_probe_passes_on_a_writable_server_and_writes_nothing(least_privilege_client, client):
    assert probe_writes(least_privilege_client, KEYS) is None
    assert client.info()["rdb_changes_since_last_save"] == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("CONFIG SET maxmemory 1", "OOM.*raise its maxmemory"),
        ("CONFIG SET min-replicas-to-write 1", "NOREPLICAS.*lower min-replicas-to-write"),
        ("REPLICAOF 127.0.0.1 {port}", "READONLY.*set redis_url to its primary"),
    ],
)
def test_probe_describes_a_write_refusal(least_privilege_client, client, server, command, message):
    client.execute_command(*command.format(port=server.port).split())
    assert re.search(message, probe_writes(least_privilege_client, KEYS))


def test_probe_describes_a_failed_snapshot(least_privilege_client, client, tmp_path):
    (tmp_path / "dump.rdb").mkdir()  # The snapshot cannot replace a directory.
    client.config_set("save", "3600 1")
    client.bgsave()
    wait_until(lambda: client.info()["rdb_last_bgsave_status"] == "err")
    assert re.search("cannot save to disk .MISCONF", probe_writes(least_privilege_client, KEYS))


def test_cluster_fails_the_probe_and_the_validation_without_a_hash_tag(tmp_path):
    options = ["--cluster-enabled", "yes", "--cluster-port", str(find_free_port())]
    with PrivateRedis(tmp_path, *options) as server:
        client = create_client(parse_redis_address(server.url))
        client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        assert "multi-key scripts because it is sharded (CROSSSLOT)" in probe_writes(client, KEYS)
        with pytest.raises(UnsupportedRedisError, match="set key_prefix to a hash tag"):
            validate_server(get_server_info(client), ADDRESS)
        validate_server(get_server_info(client), apply_key_prefix(ADDRESS, "{graph}:"))


def test_probe_raises_an_error_that_is_not_a_write_refusal(least_privilege_client):
    with pytest.raises(redis.exceptions.NoPermissionError):
        probe_writes(least_privilege_client, ["key_outside_the_acl"])


def test_eviction_of_all_keys_is_unsupported(client):
    validate_server(get_server_info(client), ADDRESS)
    client.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(UnsupportedRedisError, match="set maxmemory-policy to noeviction"):
        validate_server(get_server_info(client), ADDRESS)


def test_persistence_warning_needs_info_that_shows_no_append_only_file(client):
    assert "set appendonly yes" in get_persistence_warning(get_server_info(client))
    client.config_set("appendonly", "yes")
    assert get_persistence_warning(get_server_info(client)) is None
    client.execute_command("ACL SETUSER default -info")
    assert get_persistence_warning(get_server_info(client)) is None
