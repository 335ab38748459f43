"""`graph-exporter status`."""

import signal
import time
from itertools import groupby

import redis

from exporter.ledger.scripts import ScriptRunner
from exporter.ledger.snapshots import MAX_RANGES_PER_FEED
from exporter.monitoring.status import read_status
from exporter.time_range import TimeRange, parse_timestamp
from tests.cli.support import (
    HOUR,
    TWO_TENANTS,
    build_command,
    create_feeds,
    list_imported_modules,
    run_command,
    run_json,
)
from tests.deployment import QUEUE_KEY
from tests.support import KEY_SPACE


def read_timeline(deployment):
    return run_command(deployment, "status").stdout.splitlines()[1].split()[0]


def test_status_reports_a_healthy_feed(deployment):
    start, end = deployment.add_backlog(60, 5)
    deployment.start_worker(stream_frame=30, rereads="1h")
    deployment.wait_until_complete(end)
    status = run_json(deployment, "status")
    [feed] = status["feeds"]
    assert (status["lost_workers"], status["redis_error"]) == (0, None)
    assert status["unreadable_feeds"] == []
    assert (feed["tenant"], feed["source"]) == (deployment.settings["tenant"], "signins")
    assert (feed["state"], feed["cause"], feed["gaps"], feed["last_error"]) == (
        "ok",
        None,
        [],
        None,
    )
    assert (feed["delivered"], feed["late"], feed["duplicates"]) == (300, 0, 0)
    assert (feed["key"], feed["queue_length"]) == (QUEUE_KEY, 300)
    assert parse_timestamp(feed["complete_until"]) >= end
    assert end > parse_timestamp(feed["last_record_at"]) > start
    assert parse_timestamp(feed["final_until"]) == parse_timestamp(feed["origin"]) == start
    assert 0 < feed["lag_seconds"] == feed["live_lag_seconds"] <= time.time() - end
    assert feed["reread_lag_seconds"] == 0
    assert 0 <= feed["consumer_lag_seconds"] <= time.time() - end
    assert feed["owed_seconds"].keys() == {"fresh", "reread", "backlog"}
    text = run_command(deployment, "status").stdout
    assert "300 delivered" in text
    assert "1 feed: 1 ok. 0 gaps. 1 worker. Beat is not running." in text
    assert text.isascii()
    assert "\x1b" not in text


def test_status_needs_attention_without_a_worker(deployment):
    create_feeds(deployment)
    result = run_command(deployment, "status", PYTHONPROFILEIMPORTTIME="1")
    modules = list_imported_modules(result)
    assert result.returncode == 1
    assert "stalled" in result.stdout
    assert "No worker is running" in result.stdout
    assert "redis" in modules
    assert not modules & {"celery", "msal", "requests"}


def test_status_shows_an_unreadable_feed_beside_the_others(deployment):
    create_feeds(deployment, **TWO_TENANTS)
    run_command(deployment, "pause")
    assert run_command(deployment, "status").returncode == 0
    deployment.redis.set(deployment.get_feed_key(source="alerts", tenant="contoso"), "not JSON")
    status = run_json(deployment, "status", exit_code=1)
    assert (len(status["feeds"]), status["unreadable_feeds"]) == (3, ["contoso.com/alerts"])
    for filters in ["", "--tenant-name contoso --source alerts"]:
        result = run_command(deployment, "status", *filters.split())
        assert result.returncode == 1
        assert "contoso.com/alerts is damaged" in result.stdout + result.stderr
    assert "Skipped: the ledger of contoso.com/alerts" in run_command(deployment, "resume").stderr


def test_timeline_shows_a_one_second_gap_between_final_and_pending_time(deployment):
    start, _ = deployment.add_backlog(HOUR, 0.01)
    worker, feed = deployment.start_worker(rereads="30m"), deployment.get_feed()
    deployment.wait_until_complete(int(time.time()) - 5)
    worker.kill_process()
    gap = TimeRange(start + 600, start + 601)
    deployment.admin.start_replay([feed.config.id], gap)
    deployment.admin.drop_range(feed.config.id, gap)
    deployment.admin.start_backfill([feed.config.id], start - HOUR)
    bar = read_timeline(deployment)
    assert "".join(symbol for symbol, _ in groupby(bar)) == ".#X#+"
    assert (bar.count("X"), round(bar.count(".") / len(bar), 1)) == (1, 0.5)


def test_timeline_does_not_show_unlisted_time_as_final(deployment):
    start = create_feeds(deployment)
    feed_id = deployment.get_feed().config.id
    for second in range(start - HOUR, start - HOUR + 2 * MAX_RANGES_PER_FEED, 2):
        deployment.admin.start_replay([feed_id], TimeRange(second, second + 1))
    assert deployment.get_feed().snapshot.ranges[-1].stop < start
    assert set(read_timeline(deployment)) == {"?"}


def test_status_takes_as_many_round_trips_for_300_feeds_as_for_one(deployment):
    class CountingConnection(redis.Connection):
        send_count = 0

        def send_packed_command(self, *arguments, **options):
            CountingConnection.send_count += 1
            super().send_packed_command(*arguments, **options)

    def count_feeds_and_round_trips():
        CountingConnection.send_count = 0
        return len(read_status(scripts).feeds), CountingConnection.send_count

    pool = redis.ConnectionPool.from_url(
        deployment.redis_server.url, connection_class=CountingConnection, protocol=2
    )
    scripts = ScriptRunner(deployment.enter_context(redis.Redis.from_pool(pool)), KEY_SPACE)
    create_feeds(deployment)
    read_status(scripts)  # Connects, and loads the scripts.
    _, round_trip_count = count_feeds_and_round_trips()
    entries = [{"name": f"t{index}", "tenant": f"t{index}.com"} for index in range(299)]
    create_feeds(deployment, tenants=entries)
    assert count_feeds_and_round_trips() == (300, round_trip_count)
    assert "300 feeds: 300 stalled" in run_command(deployment, "status").stdout


def test_status_watch_follows_changes_and_survives_a_redis_outage(deployment):
    create_feeds(deployment)
    command = build_command(deployment, "status", "--watch", "--json")
    watch = deployment.start_process("watch", command)
    deployment.wait_until(lambda: '"state": "stalled"' in watch.output)
    run_command(deployment, "pause")
    deployment.wait_until(lambda: '"state": "paused"' in watch.output)
    deployment.redis_server.kill_process()
    deployment.wait_until(lambda: "cannot be reached" in watch.output)
    assert watch.is_alive
    watch.send_group_signal(signal.SIGINT)
    assert watch.process.wait(10) == 1
    assert "Traceback" not in watch.output
