"""Records that appear, change or become readable after the first read of their time."""

import time

from tests.acceptance.support import find_feed_json, wait_for_feed_json, wait_until_read
from tests.deployment import QUEUE_KEY

HOUR_SECONDS = 3600


def test_each_corrected_signin_arrives_once_in_both_versions(deployment):
    clock = deployment.start_redis_with_clock()
    graph, start = deployment.graph, int(time.time()) - 60
    update_kinds = "authentication_details", "conditional_access"
    records = {kind: graph.add_record(start + 1) for kind in update_kinds}
    graph.add_record(start + 1)
    deployment.set_start_from(start)
    deployment.start_worker(rereads="1h")
    deployment.wait_until_delivered()
    wait_until_read(deployment, start + 2)

    for kind, record in records.items():
        graph.update_record(record, update_kind=kind)
    advance_clocks(deployment, clock, 2 * HOUR_SECONDS)
    assert deployment.wait_until_delivered().expected == 5


def test_default_rereads_find_a_risk_change_on_the_second_day(deployment):
    clock = deployment.start_redis_with_clock()
    start = int(time.time()) - 30 * HOUR_SECONDS
    record = deployment.graph.add_record(start + 1)
    deployment.set_start_from(start)
    deployment.start_worker(rereads=None)
    deployment.wait_until_delivered()
    wait_until_read(deployment, start + 2)

    deployment.graph.update_record(record, update_kind="risk")
    advance_clocks(deployment, clock, 30 * HOUR_SECONDS)
    assert deployment.wait_until_delivered().expected == 2


def test_an_abnormal_silence_is_reported_and_read_again_when_records_resume(deployment):
    deployment.settings["rereads"] = "1s"
    deployment.start_beat()
    deployment.start_worker(start_from="2s")
    deployment.wait_until(deployment.graph.get_requests)
    start = int(time.time())
    deployment.graph.add_traffic(start, None, 100, record_size=300)
    silence_start = start + 4
    deployment.graph.hide_records(silence_start)
    # The first hidden second has had its last re-read by then.
    deployment.wait_until(
        lambda: any(request.end > silence_start + 3 for request in deployment.graph.get_requests())
    )
    feed = wait_for_feed_json(deployment, lambda feed: feed["needs_attention"], "the report")
    assert (feed["state"], feed["cause"]) == ("stalled", "silence")
    assert "graph-exporter acknowledge" in feed["detail"]

    deployment.graph.reveal_records()
    end = int(time.time()) + 1
    deployment.graph.end_traffic(end)
    deployment.wait_until_delivered()


def test_a_second_that_always_fails_withholds_no_record_of_its_neighbors(deployment):
    sources = "directory_audits", "provisioning"
    start = int(time.time()) - 8
    failing_second = start + 2
    for source in sources:
        deployment.graph.add_traffic(start, start + 4, 10, source=source)
    deployment.graph.inject_fault(500, covered_time=failing_second + 0.5)
    deployment.set_start_from(start)
    deployment.start_beat()
    deployment.start_worker(sources=",".join(sources))

    for source in sources:
        key = f"{QUEUE_KEY}:{source}"
        neighbors = {
            *deployment.graph.get_records(start, failing_second, source=source),
            *deployment.graph.get_records(failing_second + 1, source=source),
        }
        deployment.wait_until(
            lambda key=key, neighbors=neighbors: neighbors <= set(deployment.read_records(key)),
            description=f"the neighboring seconds of {source}",
        )
        assert find_feed_json(deployment, source=source)["state"] == "failing"
    deployment.graph.clear_faults()
    deployment.run_cli("slices", "retry", "--all")
    for source in sources:
        deployment.wait_until_delivered(f"{QUEUE_KEY}:{source}", source=source)


def advance_clocks(deployment, redis_clock, seconds):
    """Set Graph's clock and Redis's `seconds` ahead of the real one."""
    deployment.graph.set_options(date_offset_seconds=seconds)
    redis_clock.set_offset(seconds)
