"""An upgrade from the last release that wrote ledger format 1, run from its own source."""

import time

from exporter.emulator import TENANT, TENANT_DOMAIN
from exporter.time_range import format_timestamp
from tests.acceptance.support import wait_for_feed_json, wait_until_read
from tests.deployment import QUEUE_KEY

PENDING_CLASSES = "backlog", "reread"


def wait_until_final(deployment, until, **fields):
    timestamp = format_timestamp(until)
    return wait_for_feed_json(
        deployment,
        lambda feed: feed.get("final_until", "") >= timestamp,
        f"final_until to reach {timestamp}",
        **fields,
    )


def test_a_killed_deployment_continues_with_its_leases_backlog_and_rereads(
    deployment, format_1_source_tree
):
    """The same upgrade changes the spelling of two of the three tenants."""
    graph = deployment.graph
    for domain in ("same.example", "other.example"):
        graph.add_tenant(domain)
    spellings = {
        "same": ("same.example", "same.example"),
        "to_guid": (TENANT_DOMAIN, TENANT),
        "to_domain": (graph.get_tenant_guid("other.example"), "other.example"),
    }

    def build_tenants(index):
        return [{"name": name, "tenant": pair[index]} for name, pair in spellings.items()]

    clock = deployment.start_redis_with_clock()
    end = int(time.time()) - 5
    start = end - 12 * 3600
    for tenant, _ in spellings.values():
        graph.add_traffic(start, end, 1 / 60, tenant=tenant)
    graph.inject_fault("stall", page_number=2, covered_time=start + 1800)
    graph.inject_fault(500, covered_time=start + 5400)
    deployment.set_start_from(start)
    deployment.settings |= {"tenant": None, "rereads": "24h", "page_size": 40, "lease": 60}

    current_source_tree, deployment.source_tree = deployment.source_tree, format_1_source_tree
    deployment.settings["tenants"] = build_tenants(0)
    old_worker, old_beat = deployment.start_worker(), deployment.start_beat()
    for name in spellings:
        wait_for_feed_json(
            deployment,
            lambda feed: feed["in_flight"] and all(map(feed["owed_seconds"].get, PENDING_CLASSES)),
            "leases, a backlog and re-reads",
            tenant=name,
        )
    old_worker.kill_process()
    deployment.wait_until(lambda: deployment.redis.llen("graph.map"))
    old_beat.kill_process()

    graph.clear_faults()
    for tenant, _ in spellings.values():  # Only the pending re-reads can find these.
        graph.add_traffic(start, end, 1 / 1800, tenant=tenant, seed=1)
    deployment.source_tree = current_source_tree
    deployment.settings |= {"tenants": build_tenants(1), "start_from": None}
    worker = deployment.start_worker()
    for name in spellings:
        wait_until_read(deployment, end, tenant=name)
    graph.set_options(date_offset_seconds=30 * 3600)
    clock.set_offset(30 * 3600)
    for name, (tenant, _) in spellings.items():
        assert wait_until_final(deployment, end, tenant=name)["gaps"] == []
        deployment.assert_delivered_once(
            deployment.read_records(f"{QUEUE_KEY}:{name}"), tenant=tenant
        )
    assert len(deployment.get_status_json()["feeds"]) == len(spellings)
    assert "Traceback" not in worker.output


def test_old_fetch_and_store_messages_in_the_broker_repeat_nothing(
    deployment, format_1_source_tree
):
    deployment.settings |= {"rereads": "1h", "page_size": 20, "lease": 60}
    _, end = deployment.add_backlog(60, 3)
    current_source_tree, deployment.source_tree = deployment.source_tree, format_1_source_tree
    old_worker = deployment.start_worker("-Q", "graph.map,graph.fetch")
    deployment.wait_until(lambda: deployment.redis.llen("graph.store"))
    old_worker.kill_process()
    old_processes = deployment.start_worker("-Q", "graph.map"), deployment.start_beat()
    deployment.wait_until(lambda: deployment.redis.llen("graph.fetch"))
    for process in old_processes:
        process.kill_process()

    deployment.source_tree = current_source_tree
    worker = deployment.start_worker()
    assert wait_until_read(deployment, end)["gaps"] == []
    deployment.assert_delivered_once()
    assert deployment.redis.llen("graph.store") == 0
    assert "Traceback" not in worker.output


def test_a_rolling_upgrade_loses_and_repeats_nothing(deployment, format_1_source_tree):
    """The old worker discards the new messages that it receives, so their leases expire."""
    deployment.settings |= {"rereads": "3s", "lease": 2}
    deployment.start_live_traffic(20, late_fraction=0.2, late_seconds=2)
    current_source_tree, deployment.source_tree = deployment.source_tree, format_1_source_tree
    deployment.start_beat()
    old_worker = deployment.start_worker()
    deployment.wait_until(deployment.read_records)

    deployment.source_tree = current_source_tree
    worker = deployment.start_worker()
    deployment.wait_until(lambda: "upgrade this one" in old_worker.output)
    record_count = len(deployment.read_records())
    deployment.wait_until(lambda: len(deployment.read_records()) > record_count)
    end = deployment.end_traffic()
    old_worker.stop_process()
    assert wait_until_final(deployment, end)["gaps"] == []
    deployment.assert_delivered_once()
    assert "Traceback" not in worker.output
