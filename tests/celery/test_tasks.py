"""The Python interface: the tasks and the members of `GraphApiTask`, called directly."""

import json
from datetime import datetime, timedelta, timezone

import pytest

from exporter.celery import config
from exporter.celery.app import app
from exporter.celery.graph_api_base import GraphApiTask
from exporter.celery.task_base import PipelineTask
from exporter.celery.tasks import fetch_stream, map_streams, store_records
from exporter.time_range import format_timestamp
from tests.deployment import QUEUE_KEY

RECORDS = [{"id": n % 300, "name": "Zoë \n"} for n in range(600)]


@pytest.fixture
def task(deployment, monkeypatch):
    """A task with the deployment's settings, in the testing profile."""
    monkeypatch.setattr(PipelineTask, "_runtime", None)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    app.config_from_object(config.CeleryConfigTest, force=True)
    GraphApiTask.config_update_from_file(deployment.write_config())
    yield store_records
    store_records.get_runtime().close_idle_connections()


def test_the_profiles_route_each_task_to_its_queue():
    for profile in config.PROFILES.values():
        routes = {name: route["queue"] for name, route in profile.task_routes.items()}
        assert routes == {
            map_streams.name: "graph.map",
            fetch_stream.name: "graph.fetch",
            store_records.name: "graph.store",
            "graph.forward_records": "graph.forward",
        }
    assert config.CeleryConfigProd.broker_url == "redis://redis:6379/0"


@pytest.mark.parametrize("zone", [None, timezone(timedelta(hours=2))])
def test_time_slices_are_inclusive_and_newest_first(task, zone):
    task.config_update(timelag=60, streams=3, stream_frame=10, unknown_name="ignored")
    slices = task.task_get_time_slices(datetime(2027, 1, 1, 22, 2, 53, 123000, zone))
    assert [(f"{first:%T}", f"{last:%T}") for first, last in slices] == [
        ("22:01:44", "22:01:53"),
        ("22:01:34", "22:01:43"),
        ("22:01:24", "22:01:33"),
    ]
    assert slices[0][0].tzinfo == zone


@pytest.mark.parametrize("mode", ["pipe", "naive"])
@pytest.mark.parametrize("member", ["single", "multi_spawn", "multi_imap"])
def test_each_push_member_pushes_every_record_and_drops_no_duplicate(
    deployment, task, member, mode
):
    assert getattr(task, f"task_redis_push_{member}")(RECORDS, push_mode=mode)
    assert [json.loads(record) for record in deployment.read_records()] == RECORDS
    assert deployment.redis.keys() == [QUEUE_KEY.encode()]
    assert (task.redis_rm_queue(), task.redis_rm_queue()) == (True, False)


def test_a_direct_store_needs_no_tenant(deployment, task):
    PipelineTask._runtime = None
    task.config_update(redis_url=deployment.redis_server.url, queue_type="stream")
    store_records.delay(RECORDS)
    assert len(deployment.read_records()) == len(RECORDS)


def test_a_direct_fetch_includes_both_bounds_and_creates_no_ledger(deployment, task):
    start, _ = deployment.add_backlog(30, 10)
    task.config_update(page_size=40)
    bounds = format_timestamp(start + 5), format_timestamp(start + 14)
    pages = list(task.task_fetch_slice(*bounds))
    assert len(pages) > 2
    assert {record["createdDateTime"] for page in pages for record in page} == {
        format_timestamp(start + n) for n in range(5, 15)
    }
    fetch_stream.delay(*bounds)
    deployment.assert_delivered_once(start=start + 5, end=start + 15)
    assert deployment.get_status().feeds == []


def test_map_streams_run_eagerly_drains_the_backlog(deployment, task):
    deployment.add_backlog(20_000, 0.1)
    task.config_update(start_from=deployment.settings["start_from"], page_size=20)
    map_streams.delay()
    deployment.assert_delivered_once()


def test_the_tasks_share_one_pool_of_the_configured_size(task):
    task.config_update(redis_pool_max_connections=3, redis_pool_timeout=2)
    assert task.redis_conn_pool is fetch_stream.redis_client.connection_pool
    assert (task.redis_conn_pool.max_connections, task.redis_conn_pool.timeout) == (3, 2)
