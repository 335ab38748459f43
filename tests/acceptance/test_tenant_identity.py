"""A tenant has one ledger however it is spelled, and gets only its own records."""

import time

from exporter.emulator import TENANT, TENANT_DOMAIN
from tests.acceptance.support import wait_for_feed_json, wait_for_workers, wait_until_read
from tests.deployment import QUEUE_KEY


def test_a_managed_identity_reads_only_the_tenant_that_issued_its_token(deployment):
    graph = deployment.graph
    graph.add_tenant("other.example")
    deployment.add_backlog(20, 5)
    deployment.add_backlog(20, 3, tenant="other.example")
    deployment.settings |= dict.fromkeys(["tenant", "client_id", "client_secret"]) | {
        "managed_identity": "system",
        "tenants": [
            {"name": "own", "tenant": TENANT_DOMAIN},
            {"name": "other", "tenant": "other.example"},
        ],
    }
    deployment.start_worker(environment=graph.get_identity_environment())
    deployment.wait_until_delivered(f"{QUEUE_KEY}:own")
    feed = wait_for_feed_json(
        deployment, lambda feed: feed["last_error"] or feed["delivered"], tenant="other"
    )
    assert feed["delivered"] == 0
    assert not deployment.read_records(f"{QUEUE_KEY}:other")
    assert feed["state"] == "failing"
    assert TENANT in feed["last_error"]


def test_a_change_of_spelling_during_an_outage_loses_and_repeats_nothing(deployment):
    """One tenant changes from its domain to its GUID, and another in the opposite direction."""
    graph = deployment.graph
    graph.add_tenant("other.example")
    spellings = {
        "to_guid": (TENANT_DOMAIN, TENANT),
        "to_domain": (graph.get_tenant_guid("other.example"), "Other.Example"),
    }

    def build_tenants(index):
        return [{"name": name, "tenant": pair[index]} for name, pair in spellings.items()]

    deployment.settings |= {"tenant": None, "rereads": "1h"}
    start = int(time.time()) - 5
    for tenant, _ in spellings.values():
        graph.add_traffic(start, None, 50, tenant=tenant)
    deployment.set_start_from(start)
    worker = deployment.start_worker(tenants=build_tenants(0))
    for name in spellings:
        wait_until_read(deployment, start + 3, tenant=name)
    worker.stop_process()

    end = int(time.time()) + 1
    graph.end_traffic(end)
    deployment.wait_until(lambda: time.time() > end + 2)
    deployment.settings |= {"tenants": build_tenants(1), "start_from": None}
    deployment.start_beat()
    deployment.start_worker()
    for name, (tenant, _) in spellings.items():
        deployment.wait_until_delivered(f"{QUEUE_KEY}:{name}", tenant=tenant)
        wait_until_read(deployment, end, tenant=name)
        deployment.wait_until_delivered(f"{QUEUE_KEY}:{name}", tenant=tenant)
    assert len(deployment.get_status_json()["feeds"]) == len(spellings)


def test_workers_with_both_spellings_at_once_share_one_ledger(deployment):
    deployment.add_backlog(30, 10)
    deployment.graph.add_traffic(int(time.time()), None, 20, seed=1)
    deployment.start_beat()
    deployment.start_worker(tenant=TENANT_DOMAIN, pool="prefork")
    deployment.start_worker(tenant=TENANT)
    wait_for_workers(deployment, 2)
    end = deployment.end_traffic()
    deployment.wait_until_delivered()
    wait_until_read(deployment, end)
    deployment.assert_delivered_once()
    assert len(deployment.get_status_json()["feeds"]) == 1
