"""Outputs get every record through crashes, outages, rejections and changes of the settings."""

import json
import time

import pytest

from exporter.emulator.destinations import DestinationEmulator
from exporter.monitoring.retry_time import get_feed_retry_at
from tests.acceptance.test_security import PASSWORD, USERINFO
from tests.deployment import QUEUE_KEY
from tests.destinations import build_output_entries, read_destination, read_envelopes
from tests.support import get_warnings, list_acl_denials, read_documented_acl


@pytest.fixture
def archive(deployment):
    return deployment.directory / "archive"


@pytest.fixture
def least_acl(deployment):
    """Run the deployment as the user of docs/redis.rst, and assert that Redis denied nothing."""
    deployment.redis.execute_command("ACL SETUSER exporter", *read_documented_acl(PASSWORD))
    deployment.settings["redis_url"] = (
        f"redis://{USERINFO}@127.0.0.1:{deployment.redis_server.port}"
    )
    yield
    assert list_acl_denials(deployment.redis) == []


def start_destination(deployment, output_type, **options):
    return deployment.enter_context(DestinationEmulator(output_type, **options))


def set_outputs(deployment, batch_max_bytes=100_000, **destinations):
    entries = build_output_entries(**destinations)
    deployment.settings["outputs"] = [
        entry | {"batch_max_bytes": batch_max_bytes} for entry in entries
    ]


def get_output(deployment, name):
    outputs = {output.name: output for output in deployment.get_feed().outputs}
    return outputs.get(name)


def wait_for_cause(deployment, cause):
    deployment.wait_until(lambda: deployment.get_feed().health.cause == cause, description=cause)
    return deployment.get_feed().health


def test_killed_forwarder_leaves_each_record_once_in_files_and_elasticsearch(deployment, archive):
    elastic = start_destination(deployment, "elasticsearch", latency_seconds=0.2)
    set_outputs(deployment, archive=archive, siem=elastic)
    deployment.settings["lease"] = 2
    _, end = deployment.add_backlog(100, 40)
    elastic.inject_fault(kind="lost_reply")
    worker = deployment.start_worker()
    deployment.wait_until(lambda: elastic.count_records() > 200)

    worker.kill_process()
    assert get_output(deployment, "siem").state.pending_count
    deployment.start_worker()
    deployment.wait_until_final(end)

    deployment.assert_delivered_once(read_destination(archive))
    deployment.assert_delivered_once(read_destination(elastic))
    assert {each.record_key for each in read_envelopes(archive)} == {
        hit["_id"] for hit in elastic.list_records()
    }
    deployment.wait_until(lambda: not deployment.redis.xlen(QUEUE_KEY))


def test_refused_token_holds_records_and_heals_without_restart(deployment, archive):
    splunk = start_destination(deployment, "splunk_hec")
    set_outputs(deployment, archive=archive, siem=splunk)
    token = splunk.options.token
    splunk.set_token("rotated")
    start, end = deployment.add_backlog(60, 10)
    worker = deployment.start_worker()
    deployment.start_beat()

    health = wait_for_cause(deployment, "output_error")
    deployment.wait_until(lambda: len(read_destination(archive)) == 600)
    status = deployment.get_status_json()
    [feed] = status["feeds"]
    assert (status["exit_code"], health.state) == (1, "failing")
    assert "siem" in health.detail
    assert "token" in feed["outputs"][1]["last_error"]
    assert [(each["name"], each["state"]) for each in feed["outputs"]] == [
        ("archive", "ok"),
        ("siem", "failing"),
    ]
    assert feed["outputs"][1]["pending_count"] == deployment.redis.xlen(QUEUE_KEY) == 600
    assert deployment.get_feed().final_until == start
    deployment.wait_until(lambda: "siem" in worker.output)
    assert feed["outputs"][0]["retry_at"] is None
    assert feed["retry_at"] == feed["outputs"][1]["retry_at"] >= status["now"]
    deployment.wait_until(lambda: get_feed_retry_at(deployment.get_feed()) > time.time() + 1)

    splunk.set_token(token)
    deployment.wait_until_final(end)
    wait_for_cause(deployment, None)
    deployment.assert_delivered_once(read_destination(splunk))
    assert sum("siem" in message for _, message in get_warnings(worker)) == 1
    assert token not in worker.output


def test_hanging_output_starves_nothing_on_a_pool_of_one_process(deployment, archive):
    receiver = start_destination(deployment, "http")
    receiver.inject_fault(kind="stall", delay_seconds=120, count=None)
    set_outputs(deployment, archive=archive, hook=receiver)
    deployment.start_live_traffic(20)
    worker = deployment.start_worker(pool="prefork", concurrency=1)
    deployment.start_beat()
    deployment.wait_until(receiver.list_requests)

    archived_count = len(read_destination(archive))
    deployment.wait_until(lambda: len(read_destination(archive)) > archived_count + 30, timeout=20)

    worker.stop_process()
    assert "shutdown timed out" not in worker.output
    assert get_output(deployment, "hook").state.pending_count


@pytest.mark.usefixtures("least_acl")
def test_rejected_records_are_dead_letters_until_retried_or_purged(deployment):
    elastic = start_destination(deployment, "elasticsearch")
    set_outputs(deployment, siem=elastic)
    start, end = deployment.add_backlog(60, 10)
    record_id = json.loads(deployment.graph.get_records(start, end)[7])["id"]
    elastic.reject_records(record_id.encode())
    deployment.start_worker()
    deployment.start_beat()
    deployment.wait_until_final(end)

    assert wait_for_cause(deployment, "dead_letters").needs_attention
    assert elastic.count_records() == 599
    listing = json.loads(deployment.run_cli("dead-letters", "list", "--json").stdout)
    [dead_letter] = listing["dead_letters"]
    assert (dead_letter["output"], dead_letter["record"]["id"]) == ("siem", record_id)
    assert dead_letter["reason"]
    assert deployment.run_cli("dead-letters", "purge").returncode == 1

    elastic.reject_records(None)
    result = deployment.run_cli("dead-letters", "retry", "--output", "siem")
    assert "1 dead letter to be sent again" in result.stdout, result.stderr
    wait_for_cause(deployment, None)
    deployment.assert_delivered_once(read_destination(elastic))


@pytest.mark.usefixtures("least_acl")
def test_added_output_gets_held_records_and_removed_one_releases_them(deployment, archive):
    receiver = start_destination(deployment, "http")
    receiver.inject_fault(status=503, count=None)
    set_outputs(deployment, hook=receiver)
    _, end = deployment.add_backlog(60, 10)
    old_worker = deployment.start_worker()
    deployment.wait_until_complete(end)
    deployment.redis.xgroup_create(QUEUE_KEY, "hook", "$")  # A user's group, with the same name.

    set_outputs(deployment, archive=archive)
    deployment.start_worker()
    deployment.wait_until(lambda: len(read_destination(archive)) == 600)
    deployment.assert_delivered_once(read_destination(archive))
    assert deployment.redis.xlen(QUEUE_KEY) == 600

    old_worker.stop_process()
    deployment.wait_until(lambda: not deployment.redis.xlen(QUEUE_KEY))
    group_names = {group["name"] for group in deployment.redis.xinfo_groups(QUEUE_KEY)}
    assert group_names == {b"hook", b"graph-exporter:archive"}
    assert not get_output(deployment, "hook")


def test_forwarding_frees_memory_at_maxmemory(deployment, archive):
    set_outputs(deployment, archive=archive)
    _, end = deployment.add_backlog(100, 20)
    deployment.start_worker("-Q", "graph.map,graph.fetch,graph.store")
    deployment.wait_until_complete(end)
    assert deployment.get_status().deployment.unserved_queues == ["graph.forward"]

    deployment.redis.config_set("maxmemory", deployment.redis.info()["used_memory"] - 1_000_000)
    deployment.start_worker("-Q", "graph.forward")
    deployment.wait_until(lambda: not deployment.redis.xlen(QUEUE_KEY))

    deployment.assert_delivered_once(read_destination(archive))
