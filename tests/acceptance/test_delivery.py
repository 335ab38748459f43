"""Every record, once, through real worker and beat processes."""

import base64
import json
import re
import threading
import time

import psutil
import pytest

from tests.deployment import DURABLE_REDIS_OPTIONS, QUEUE_KEY


def test_live_traffic_arrives_once_with_its_late_and_updated_records(deployment):
    deployment.settings["rereads"] = "3s,6s"
    start = deployment.start_live_traffic(
        200, late_fraction=0.1, late_seconds=5, updated_fraction=0.05, update_delay_seconds=0.5
    )
    deployment.start_worker()
    deployment.start_beat()
    deployment.wait_until_complete(start + 4)
    deployment.wait_until_final(deployment.end_traffic())
    audit = deployment.assert_delivered_once()
    feed = deployment.get_feed()
    assert audit.late > 0
    assert sum(feed.get_labeled_counters("late").values()) > 0
    assert feed.get_counter("duplicates") > 0
    assert feed.get_counter("delivered") == len(deployment.read_records())


def test_records_at_slice_boundaries_arrive_once(deployment):
    start = int(time.time())
    for second in range(start + 1, start + 7):
        for skew in (-0.999, 0, 0.999):
            deployment.graph.add_record(second, filter_time=second + skew)
    deployment.set_start_from(start + 1)
    deployment.start_worker()
    deployment.start_beat()
    deployment.wait_until_complete(start + 8)
    assert deployment.assert_delivered_once().expected == 18


@pytest.mark.parametrize("order", ["newest", "oldest", "shuffled"])
def test_a_second_with_more_records_than_a_page_arrives_in_any_order(deployment, order):
    deployment.graph.set_options(
        order=order, short_page_probability=0.2, empty_page_probability=0.2
    )
    start, end = deployment.add_backlog(600, 2)
    deployment.graph.add_traffic(start + 300, start + 301, 1500, seed=1)
    deployment.start_worker(page_size=50)
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()


def test_a_total_outage_of_many_periods_loses_and_repeats_nothing(deployment):
    deployment.start_redis(*DURABLE_REDIS_OPTIONS)
    deployment.settings |= {"streams": 1, "rereads": "4s"}
    start = deployment.start_live_traffic(100, late_fraction=0.1, late_seconds=3)
    worker = deployment.start_worker()
    beat = deployment.start_beat()
    deployment.wait_until_complete(start + 2)
    beat.stop_process()
    worker.kill_process()
    deployment.redis_server.kill_process()
    restart_time = time.time() + 8
    deployment.wait_until(lambda: time.time() > restart_time)
    end = deployment.end_traffic()
    deployment.redis_server.start_process()
    deployment.start_worker(start_from=None)
    deployment.start_beat()
    deployment.wait_until_final(end)
    deployment.assert_delivered_once()


def test_prefork_children_deliver_on_separate_connections(deployment):
    deployment.add_backlog(300, 20)
    worker = deployment.start_worker(pool="prefork", page_size=200)
    deployment.start_beat()
    deployment.wait_until_complete(time.time())
    deployment.assert_delivered_once()
    parent = psutil.Process(worker.process.pid)
    ports = [
        connection.laddr.port
        for process in [parent, *parent.children()]
        for connection in process.net_connections()
    ]
    assert len(parent.children()) == 2
    assert len(ports) == len(set(ports))


def test_one_worker_per_queue_delivers_everything(deployment):
    deployment.add_backlog(300, 20)
    workers = {
        queue: deployment.start_worker("-Q", f"graph.{queue}", "-l", "INFO")
        for queue in ("map", "fetch", "store")
    }
    deployment.start_beat()
    deployment.wait_until_complete(time.time() + 2)
    deployment.assert_delivered_once()
    deployment.wait_until(lambda: "Task graph.map_streams" in workers["map"].output)
    for queue, worker in workers.items():
        assert set(re.findall(r"Task graph\.([a-z]+)_", worker.output)) == {queue}


@pytest.fixture
def configure_queue(deployment):
    """Configures a queue type, and returns a function that reads the records sent to it."""

    def configure_queue_type(queue_type):
        if queue_type == "log":
            deployment.settings["queue_backend"] = "log"
            return lambda: [
                line.encode() for line in re.findall(r"\] (\{.*)", deployment.read_logs())
            ]
        deployment.settings["queue_type"] = queue_type
        if queue_type != "channel":
            return deployment.read_records
        received, has_drained = [], threading.Event()
        subscription = deployment.redis.pubsub()
        subscription.subscribe(
            **{
                QUEUE_KEY: lambda message: received.append(message["data"]),
                "end": lambda _: has_drained.set(),
            }
        )
        listener = subscription.run_in_thread(0.05)
        deployment.callback(lambda: (listener.stop(), listener.join()))

        def read_records():
            deployment.redis.publish("end", "")
            assert has_drained.wait(30)
            return received

        return read_records

    return configure_queue_type


@pytest.mark.parametrize(
    ("queue_type", "strategy", "mode"),
    [
        *(
            ("list", strategy, mode)
            for strategy in ("single", "spawn", "imap")
            for mode in ("pipe", "naive")
        ),
        ("stream", "single", "pipe"),
        ("channel", "spawn", "pipe"),
        ("log", "imap", "pipe"),
    ],
)
def test_each_queue_type_and_push_option_drops_duplicates(
    deployment, configure_queue, queue_type, strategy, mode
):
    read_records = configure_queue(queue_type)
    deployment.start_worker(push_strategy=strategy, push_mode=mode, rereads="4s", start_from="1s")
    deployment.start_beat()
    start = deployment.get_feed().snapshot.state.watermark + 3
    deployment.graph.add_traffic(start, start + 1, 600)
    deployment.wait_until_final(start + 1)
    # The re-read returns each record again. So may a lookback, and the query that confirms the end.
    assert deployment.get_feed().get_counter("duplicates") >= 600
    deployment.assert_delivered_once(read_records())


def test_a_pretty_printed_page_yields_one_line_per_record(deployment):
    deployment.graph.set_options(pretty_print=True)
    _, end = deployment.add_backlog(10, 10)
    deployment.start_worker()
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()
    assert not any(b"\n" in record or b"\r" in record for record in deployment.read_records())


def test_no_message_carries_a_record(deployment):
    _, end = deployment.add_backlog(10, 100)
    deployment.start_worker("-Q", "graph.map,graph.fetch", lease=60)
    [message] = deployment.wait_until(lambda: deployment.redis.lrange("graph.store", 0, 0))
    assert len(message) < 4000  # The page has 1,000 records.
    assert b"userPrincipalName" not in base64.b64decode(json.loads(message)["body"])
    assert json.loads(message)["content-type"] == "application/json"
    deployment.start_worker("-Q", "graph.store", lease=60)
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()


def test_a_token_is_renewed_between_two_pages_and_connections_are_reused(deployment):
    deployment.graph.set_options(token_lifetime=2, full_page_seconds=1.5)
    _, end = deployment.add_backlog(1, 1200)
    deployment.start_worker(page_size=100)
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()
    requests = deployment.graph.get_requests()
    assert {request.status for request in requests} == {200}
    assert (
        len({request.headers["authorization"] for request in requests if request.is_next_page}) > 1
    )
    assert len({request.connection_id for request in requests}) < len(requests) / 2
    assert all("gzip" in request.headers["accept-encoding"] for request in requests)
