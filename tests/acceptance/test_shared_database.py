"""Workers with different settings on one Redis database."""

import time

from tests.acceptance.support import wait_for_feed_json, wait_for_workers, wait_until_read


def test_a_second_queue_key_is_reported_and_takes_over_when_the_first_stops(deployment):
    deployment.settings |= {"queue_key": "first", "streams": 1}
    deployment.start_live_traffic(20)
    deployment.start_beat()
    first_worker = deployment.start_worker()
    deployment.wait_until(lambda: deployment.read_records("first"))
    deployment.start_worker(queue_key="second")
    wait_for_workers(deployment, 2)

    result = deployment.run_cli("check", queue_key="second")
    assert result.returncode == 1, result.stdout
    assert "its own Redis database" in " ".join(result.stdout.split())
    feed = wait_for_feed_json(deployment, lambda feed: feed["state"] == "failing", "the conflict")
    assert (feed["cause"], feed["key"]) == ("config_conflict", "first")
    assert not deployment.read_records("second")

    first_worker.stop_process()
    deployment.wait_until(lambda: deployment.read_records("second"))
    feed = wait_until_read(deployment, deployment.end_traffic())
    assert feed["cause"] != "config_conflict"
    deployment.assert_delivered_once(
        deployment.read_records("first") + deployment.read_records("second")
    )


def test_two_deployments_with_different_tenants_each_get_all_their_records(deployment):
    """Either worker may receive every `map_streams` message. Here the first one does."""
    graph = deployment.graph
    overrides_by_key = {"first": graph.get_settings(), "second": graph.add_tenant("other.example")}
    for key, overrides in overrides_by_key.items():
        graph.add_traffic(int(time.time()) - 10, None, 20, tenant=overrides["tenant"])
        deployment.start_beat(queue_key=key, **overrides)
        arguments = ("-Q", "graph.fetch,graph.store") if key == "second" else ()
        deployment.start_worker(*arguments, queue_key=key, start_from="1m", **overrides)
    wait_for_workers(deployment, 2)
    graph.end_traffic(end := int(time.time()) + 2)
    deployment.wait_until(lambda: time.time() > end)
    for key, overrides in overrides_by_key.items():
        deployment.wait_until_delivered(key, tenant=overrides["tenant"])
    assert {feed["state"] for feed in deployment.get_status_json()["feeds"]} == {"ok"}


def test_a_worker_with_another_filter_reads_no_slice_of_the_first_deployment(deployment):
    deployment.start_live_traffic(20)
    deployment.start_beat()
    deployment.start_worker(queue_key="first")
    deployment.wait_until(lambda: deployment.read_records("first"))
    sources = [{"name": "signins", "filter": "appDisplayName eq 'absent'"}]
    deployment.start_worker(queue_key="second", sources=sources)
    wait_for_workers(deployment, 2)
    wait_until_read(deployment, time.time() + 2)
    wait_until_read(deployment, deployment.end_traffic())
    deployment.assert_delivered_once(deployment.read_records("first"))
