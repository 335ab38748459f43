"""Connections and scripts on a real cluster."""

import re

import pytest
import redis

from exporter.emulator.local import wait_until
from exporter.ledger.keys import KeySpace
from exporter.ledger.models import AppendResult, QueueConfig
from exporter.ledger.page_store import PageStore
from exporter.ledger.scripts import ScriptRunner
from exporter.queues import create_queue
from exporter.redis.connection import create_client
from exporter.redis.errors import SlotMigrationError, describe_redis_error, is_access_refused
from exporter.settings.redis_address import apply_key_prefix, parse_redis_address
from tests.cluster import KEY_PREFIX, PASSWORD, PrivateCluster
from tests.queues.support import stage_records

KEYS = KeySpace(KEY_PREFIX)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with PrivateCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def connect_client(node, login=f":{PASSWORD}", db=0):
    address = parse_redis_address(f"redis://{login}@127.0.0.1:{node.port}/{db}")
    return create_client(apply_key_prefix(address, KEY_PREFIX))


def test_every_node_leads_to_the_primary(cluster):
    for node in cluster.nodes:
        assert connect_client(node).info()["tcp_port"] == cluster.find_primary().port


def test_a_script_writes_nothing_during_a_migration(cluster):
    """Its declared keys are on the source. It would write one, and then fail on a new key."""
    scripts = ScriptRunner(connect_client(cluster.nodes[0]), KEYS)
    written_key, new_key = KEYS.get_feed_key("written"), KEYS.get_feed_key("new")
    config = QueueConfig(type="list", key=written_key)
    page_store = PageStore(scripts)
    staged_page = stage_records(page_store, [b"1"])
    scripts.redis.rpush(written_key, "0")
    scripts.redis.set(KEYS.get_feed_key(staged_page.feed_id), "")
    scripts.redis.hset(KEYS.get_global_key("meta"), "format", 2)
    delivery_lua = f"""
        local function deliver_records(key, records)
          call_in_chunks('RPUSH', key, records)
          return redis.call('SET', '{new_key}', '')
        end"""

    migration = cluster.start_migration()
    with pytest.raises(SlotMigrationError):
        page_store.append_batches(None, staged_page, config, delivery_lua)
    migration.finish_migration()
    with pytest.raises(redis.ConnectionError, match=f"has moved to .*:{migration.target.port}"):
        scripts.redis.llen(written_key)
    assert create_queue(config, page_store).append_page(None, staged_page) == AppendResult.APPENDED
    assert scripts.redis.lrange(written_key, 0, -1) == [b"0", b"1"]


def test_a_failover_during_a_migration_does_not_expose_half_of_the_keys(tmp_path):
    with PrivateCluster(tmp_path) as cluster:
        client, replica = connect_client(cluster.nodes[0]), cluster.find_replica()
        moved_key, other_key = KEYS.get_global_key("moved"), KEYS.get_global_key("other")
        client.mset({moved_key: 1, other_key: 2})
        migration = cluster.start_migration()
        migration.move_keys([moved_key])
        assert migration.source.client.wait(1, 5000) == 1
        migration.source.kill_process()
        replica.wait_for_promotion()
        wait_until(replica.is_ready)

        with pytest.raises(SlotMigrationError):
            connect_client(replica).get(moved_key)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"login": ":wrong"}, "refused the user name or password"),
        ({"login": "limited:pw"}, r"cluster\|slots.*the ACL rules in docs/redis.rst"),
        ({"db": 1}, "use /0 in the URL, and set key_prefix"),
    ],
    ids=["password", "acl", "database"],
)
def test_a_failed_discovery_names_the_remedy(cluster, options, remedy):
    node = cluster.nodes[0]
    node.client.execute_command("ACL SETUSER limited on >pw ~* +@all -cluster")
    with pytest.raises(redis.RedisError) as raised:
        connect_client(node, **options).ping()
    assert is_access_refused(raised.value)
    assert re.search(remedy, describe_redis_error(raised.value))
