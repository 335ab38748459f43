"""`graph-exporter remove`."""

import json
import re

import pytest

from exporter.emulator import TENANT, TENANT_DOMAIN
from exporter.emulator.destinations import DestinationEmulator
from exporter.ledger.client import LedgerClient
from tests.cli.support import TWO_TENANTS, create_feeds, run_command, run_json, run_program
from tests.deployment import QUEUE_KEY
from tests.destinations import build_output_entries
from tests.live_config import LiveConfig, add_tenants, get_tenant_key
from tests.support import read_documented_acl

READ_COMMANDS = {
    b"string": ("GET",),
    b"hash": ("HGETALL",),
    b"set": ("SMEMBERS",),
    b"zset": ("ZRANGE", 0, -1),
    b"list": ("LRANGE", 0, -1),
    b"stream": ("XRANGE", "-", "+"),
}


def find_mentions(client, *words):
    """Return the keys of the whole database whose name or value holds one of `words`."""
    keys = set()
    for key in client.scan_iter():
        command, *arguments = READ_COMMANDS.get(client.type(key), ("EXISTS",))
        text = f"{key} {client.execute_command(command, key, *arguments)}"
        if any(word in text for word in words):
            keys.add(key.decode())
    return keys


def list_feed_names(deployment):
    return [feed.config.name for feed in deployment.get_status().feeds]


def test_remove_leaves_no_trace_of_a_tenant_while_another_keeps_running(deployment):
    elastic = deployment.enter_context(DestinationEmulator("elasticsearch"))
    hook = deployment.enter_context(DestinationEmulator("http"))
    hook.inject_fault(status=503, count=None)
    staying = add_tenants(deployment, "staying")["staying"]
    start, end = deployment.add_backlog(20, 5)
    deployment.graph.add_tenant(TENANT, client_id="own-app")
    deployment.graph.add_traffic(start, end, 2, source="m365_exchange")
    deployment.graph.add_blob(end, 3, source="m365_exchange")
    elastic.reject_records(json.loads(deployment.graph.get_records(start, end)[0])["id"].encode())
    leaving = {"name": "leaving", "tenant": TENANT, "client_id": "own-app"}
    leaving["sources"] = "signins,m365_exchange"
    deployment.redis.execute_command("ACL SETUSER exporter", *read_documented_acl("pw"))
    deployment.settings |= {
        "redis_url": f"redis://exporter:pw@127.0.0.1:{deployment.redis_server.port}",
        "outputs": build_output_entries(siem=elastic, hook=hook),
        "rereads": "1h",
        "rate_limit": "1000/1s",
    }
    config = LiveConfig(deployment, tenants=[staying, leaving])
    process = config.start_run()
    deployment.wait_until_complete(end, source="m365_exchange")
    deployment.wait_until(lambda: find_mentions(deployment.redis, "dead_letter_counts"))
    # Another spelling adds an alias, and another name leaves a former queue.
    config.apply_settings(
        process, tenants=[staying, leaving | {"tenant": TENANT_DOMAIN, "name": "leaving2"}]
    )
    deployment.wait_until(lambda: find_mentions(deployment.redis, "tenant_aliases"))
    deployment.wait_until(lambda: len(list_feed_names(deployment)) == 3)
    deployment.wait_until(lambda: deployment.get_feed(tenant="leaving2").snapshot.is_active)
    words = "leaving", TENANT, TENANT_DOMAIN, "own-app"
    mentions = " ".join(find_mentions(deployment.redis, *words))
    for name in ("digests:", "dead_letters:", "day_counts", "subscription:", "bucket:app/own-app"):
        assert name in mentions

    refusal = run_program("remove", "leaving2", "--yes", "--app_config", config.path)
    assert refusal.returncode == 1
    assert "a running worker still has leaving2/m365_exchange, leaving2/signins" in refusal.stderr
    config.swap_settings(tenants=[staying])
    flags = "--delete-queue", "--app_config", config.path
    result = run_program("remove", "leaving2", *flags, stdin="y\n")

    assert result.returncode == 0, result.stderr
    assert "1 dead letter" in result.stderr
    assert f"{get_tenant_key('leaving')}: 100 unconsumed records, to be deleted" in result.stderr
    deployment.wait_for_new_record(tenant="staying")
    assert find_mentions(deployment.redis, *words) == set()
    assert list_feed_names(deployment) == ["staying/signins"]
    assert deployment.redis.acl_log() == []

    config.apply_settings(process, tenants=[staying, leaving])
    deployment.wait_until_delivered(get_tenant_key("leaving"))
    assert "has lost the ledger" not in process.output
    assert process.output.count("has a ledger under another spelling, which continues") == 1


def test_remove_asks_first_and_keeps_the_queue_and_the_other_feeds(deployment):
    create_feeds(deployment, **TWO_TENANTS)
    deployment.redis.rpush(get_tenant_key("contoso"), "{}", "{}")
    keys = set(deployment.redis.scan_iter())

    declined = run_command(deployment, "remove", "contoso/signins", stdin="n\n")
    assert declined.returncode == 1
    assert re.search("pending: (59m|1h).* unread", declined.stderr)
    assert "2 unconsumed records, kept" in declined.stderr
    assert set(deployment.redis.scan_iter()) == keys

    [feed] = run_json(deployment, "remove", "contoso/signins", "--yes")["feeds"]
    assert feed["queues"] == [{"key": get_tenant_key("contoso"), "length": 2, "deleted": False}]
    assert set(deployment.redis.scan_iter()) == {
        key for key in keys if b"contoso.com/signins" not in key
    }


def test_remove_never_deletes_a_queue_that_another_feed_shares(deployment):
    tenants = [entry | {"queue_key": QUEUE_KEY} for entry in TWO_TENANTS["tenants"]]
    create_feeds(deployment, tenant=None, tenants=tenants)
    deployment.redis.rpush(QUEUE_KEY, "{}")

    result = run_command(deployment, "remove", "--tenant-name", "contoso", "--delete-queue", "-y")
    assert "another feed may use it" in result.stderr
    assert deployment.redis.exists(QUEUE_KEY)
    run_json(deployment, "remove", "fabrikam", "--delete-queue", "--yes")
    assert list(deployment.redis.scan_iter()) == [b"graph_ledger:meta"]


def test_remove_keeps_a_queue_that_another_feed_has_left(deployment):
    leaving, staying = (entry | {"queue_key": QUEUE_KEY} for entry in TWO_TENANTS["tenants"])
    create_feeds(deployment, tenant=None, tenants=[leaving, staying])
    deployment.redis.rpush(QUEUE_KEY, "{}")
    create_feeds(deployment, tenant=None, tenants=[staying | {"queue_key": "moved"}])

    run_json(deployment, "remove", "contoso", "--delete-queue", "--yes")

    assert deployment.redis.exists(QUEUE_KEY)


def test_remove_keeps_a_replay_whose_key_extends_that_of_the_removed_one(deployment):
    create_feeds(deployment, **TWO_TENANTS)
    flags = "--tenant-name", "contoso", "--source", "signins", "--since", "50m", "--until", "40m"
    for key in ("case", "case:2"):
        run_json(deployment, "replay", *flags, "--queue_key", key, "--no-wait")

    run_json(deployment, "remove", "contoso/signins (replay to case)", "--yes")

    replays = [name for name in list_feed_names(deployment) if "replay" in name]
    assert replays == ["contoso/signins (replay to case:2)"]


def test_remove_deletes_a_large_feed_in_small_calls_with_its_replay(deployment):
    create_feeds(deployment, **TWO_TENANTS)
    replay = "--since", "50m", "--until", "40m", "--queue_key", "case:4*", "--no-wait"
    run_json(deployment, "replay", "--tenant-name", "contoso", *replay)
    prefix = deployment.scripts.keys.get_feed_key("contoso.com/signins", "digests")
    deployment.redis.mset({f"{prefix}:{number}": "" for number in range(20_000)})
    deployment.redis.config_resetstat()

    assert len(run_json(deployment, "remove", "contoso", "--yes")["feeds"]) == 4

    assert deployment.redis.info("commandstats")["cmdstat_unlink"]["calls"] >= 40
    assert find_mentions(deployment.redis, "contoso") == set()


def test_remove_works_on_a_cluster_through_another_shard(deployment):
    cluster = deployment.start_cluster()
    create_feeds(deployment, **TWO_TENANTS)
    primary = cluster.find_primary()
    other_port = next(node.port for node in cluster.nodes if node is not primary)
    url = deployment.settings["redis_url"].replace(f":{primary.port}/", f":{other_port}/")

    result = deployment.run_cli("remove", "contoso", "--delete-queue", "--yes", redis_url=url)

    assert result.returncode == 0, result.stderr
    assert find_mentions(deployment.redis, "contoso") == set()
    assert list_feed_names(deployment) == ["fabrikam/alerts", "fabrikam/signins"]


def test_remove_takes_the_id_of_an_unreadable_feed(deployment):
    create_feeds(deployment, **TWO_TENANTS)
    deployment.redis.set(deployment.scripts.keys.get_feed_key("contoso.com/alerts"), "garbage")
    run_json(deployment, "remove", "contoso.com/alerts", "--yes")
    assert find_mentions(deployment.redis, "contoso.com/alerts") == set()


def test_name_of_two_feeds_selects_the_unconfigured_one(deployment):
    for tenant in ("old.example", "new.example"):
        create_feeds(deployment, tenant=None, tenants=[{"name": "contoso", "tenant": tenant}])
    state_key = deployment.scripts.keys.get_feed_key("new.example/signins")
    state = json.loads(deployment.redis.get(state_key)) | {"config_id": "running"}
    deployment.redis.set(state_key, json.dumps(state))
    LedgerClient(deployment.scripts, "worker", "running").send_heartbeat([], 30)

    run_json(deployment, "remove", "contoso", "--yes")

    assert deployment.scripts.list_feed_ids() == ["new.example/signins"]


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "name a tenant"), (["contos"], "contoso"), (["*"], "choose")]
)
def test_remove_needs_the_exact_name(deployment, arguments, message):
    create_feeds(deployment, **TWO_TENANTS)
    result = run_command(deployment, "remove", "--yes", *arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(list_feed_names(deployment)) == 4
