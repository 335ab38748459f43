"""Workers share Graph's quota and use it efficiently. `make bench` measures the efficiency."""

import subprocess
import sys
import time

from exporter.time_range import DAY_SECONDS

COUNT_ROUND_TRIPS_SCRIPT = """
import sys, redis
from exporter.celery.tasks import map_streams

def count_send(frame, event, _):
    global send_count
    send_count += event == "call" and frame.f_code is redis.Connection.send_packed_command.__code__

map_streams.config_update_from_file(sys.argv[1])
send_count = 0
sys.setprofile(count_send)
map_streams()
sys.setprofile(None)
print(send_count)
"""


def test_three_workers_together_stay_inside_the_quota(deployment):
    deployment.graph.set_options(enforce_quota=True, time_scale=4)
    _, end = deployment.add_backlog(600, 1)
    deployment.add_backlog(600, 1, source="directory_audits")
    for _ in range(3):
        deployment.start_worker(
            rate_limit="4/2.5s", sources="signins,directory_audits", page_size=100
        )
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()
    assert {request.status for request in deployment.graph.get_requests()} == {200}
    assert deployment.get_feed().get_counter("quota_waits") > 0


def test_waiting_for_quota_outlasts_a_lease_and_leaves_a_small_pool_free(deployment):
    _, end = deployment.add_backlog(1, 30)
    deployment.start_worker(
        "-c", "1", pool="prefork", rate_limit="1/4s", lease=3, page_size=15, streams=1
    )
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()
    targets = [request.target for request in deployment.graph.get_requests()]
    assert len(targets) == len(set(targets))


def test_a_burst_after_days_of_silence_is_split_and_costs_few_requests(deployment):
    now = int(time.time())
    deployment.graph.add_traffic(now - 3 * DAY_SECONDS, now - 3 * DAY_SECONDS + 2000, 2)
    deployment.graph.set_options(full_page_seconds=2)
    deployment.start_worker(start_from="25d", page_size=50)
    deployment.wait_until_complete(now - 5)
    deployment.assert_delivered_once()
    requests = deployment.graph.get_requests()
    assert len(requests) <= 1.25 * 4000 / 50 + 20 + 3
    full_pages = [request for request in requests if request.record_count == 50]
    concurrent_counts = [
        sum(other.time <= request.time < other.response_time for other in full_pages)
        for request in full_pages
    ]
    assert max(concurrent_counts) >= 4


def test_a_map_run_takes_few_more_round_trips_for_300_feeds_than_for_one(deployment):
    def count_round_trips(feed_count):
        deployment.redis.flushall()
        deployment.redis.script_flush()
        tenants = [{"name": f"t{n}", "tenant": f"t{n}.com"} for n in range(feed_count)]
        config = deployment.write_config(tenant=None, tenants=tenants, start_from="3s")
        command = [sys.executable, "-c", COUNT_ROUND_TRIPS_SCRIPT, config]
        round_trips = int(subprocess.check_output(command, env=deployment.build_environment()))
        feeds = deployment.get_status().feeds
        assert sum(feed.snapshot.range_count > 0 for feed in feeds) == feed_count
        return round_trips

    # One script call polls at most 40 feeds.
    assert 0 < count_round_trips(300) <= count_round_trips(1) + 300 // 40


def test_a_volume_above_the_quota_is_logged_and_reported(deployment):
    deployment.start_live_traffic(60)
    worker = deployment.start_worker(rate_limit="5/1s", page_size=20, rereads="1m,5m,1h")
    deployment.start_beat()
    deployment.wait_until(lambda: "that share its quota need" in worker.output)
    assert deployment.get_feed().health[:2] == ("catching_up", "over_quota")
    assert deployment.get_feed().health.needs_attention
