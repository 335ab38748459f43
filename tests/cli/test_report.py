"""`graph-exporter report`, and the counts that it shows."""

import csv
import json
import shlex
import time
from types import SimpleNamespace

import pytest

from exporter.cli.rendering.report_view import ReportRow, render_csv
from exporter.emulator import ROLES, TENANT
from exporter.monitoring.day_report import DayReport
from exporter.time_range import DAY_SECONDS, TimeRange, format_timestamp
from tests.cli.support import HOUR, run_command, run_json, run_program
from tests.deployment import QUEUE_KEY


@pytest.fixture
def midnight(deployment):
    """The start of the feed, four days ago. Its first two days have 100 and 60 records."""
    start = (int(time.time()) // DAY_SECONDS - 4) * DAY_SECONDS
    deployment.graph.add_traffic(start + DAY_SECONDS - 50, start + DAY_SECONDS + 30, 2)
    deployment.set_start_from(start)
    return start


def start_feed(deployment, **overrides):
    deployment.start_worker(**overrides)
    deployment.wait_until(lambda: deployment.get_feed().snapshot.oldest_unread is None)


def read_days(deployment, start, day_count, *arguments, **options):
    since, until = format_timestamp(start), format_timestamp(start + day_count * DAY_SECONDS)
    arguments = "report", "--since", since, "--until", until, *arguments
    return run_json(deployment, *arguments, **options)["days"]


def get_column(days, key):
    return [day[key] for day in days]


def replay_range(deployment, start, stop):
    deployment.admin.start_replay([deployment.get_feed().config.id], TimeRange(start, stop))
    deployment.wait_until(lambda: deployment.get_feed().snapshot.oldest_unread is None)


def test_report_counts_each_day_and_a_replay_does_not_raise_it(deployment, midnight):
    start_feed(deployment, rereads="4d")
    second_day = midnight + DAY_SECONDS
    days = read_days(deployment, midnight - DAY_SECONDS, 4)
    assert get_column(days, "record_count") == [0, 100, 60, 0]
    assert get_column(days, "state") == ["not_covered", *["provisional"] * 3]
    assert days[1] == {
        "date": format_timestamp(midnight)[:10],
        "tenant": TENANT,
        "source": "signins",
        "record_count": 100,
        "state": "provisional",
        "gaps": [],
        "covered_since": None,
    }
    replay_range(deployment, second_day - 20, second_day + 10)
    replay_range(deployment, midnight, second_day + HOUR)
    assert deployment.redis.llen(QUEUE_KEY) == 160 + 60 + 160
    assert get_column(read_days(deployment, midnight, 2), "record_count") == [100, 60]


def test_a_replay_of_a_gap_counts_only_what_was_not_delivered_before(deployment, midnight):
    # More records than a second's first shard of digests holds.
    deployment.graph.add_traffic(midnight + DAY_SECONDS + 2, midnight + DAY_SECONDS + 3, 2000)
    start_feed(deployment, rereads="5d")
    feed_id, second_day = deployment.get_feed().config.id, midnight + DAY_SECONDS
    deployment.admin.drop_range(feed_id, TimeRange(second_day, second_day + 10))
    deployment.graph.add_record(time=second_day + 5)
    days = read_days(deployment, midnight, 2)
    assert get_column(days, "state") == ["provisional", "gap"]
    assert days[1]["gaps"][0]["until"] == format_timestamp(second_day + 10)

    replay_range(deployment, second_day, second_day + 10)
    days = read_days(deployment, second_day, 1)
    assert (days[0]["record_count"], days[0]["gaps"]) == (2061, [])


def test_verify_names_the_replay_that_closes_a_difference(deployment, midnight):
    start_feed(deployment)
    days = read_days(deployment, midnight, 3, "--verify")
    assert get_column(days, "source_record_count") == [100, 60, 0]
    assert get_column(days, "state") == ["final"] * 3

    for offset in (100, HOUR + 100):
        deployment.graph.add_record(time=midnight + DAY_SECONDS + offset)
    result = run_command(deployment, "report", "--since", "6d", "--verify")
    assert result.returncode == 1
    assert "2 records not delivered" in result.stdout
    assert deployment.redis.llen(QUEUE_KEY) == 160
    assert not deployment.redis.keys("*verify*")

    program, *arguments = shlex.split(result.stderr.splitlines()[-1])
    assert (program, run_program(*arguments).returncode) == ("graph-exporter", 0)
    assert deployment.redis.llen(QUEUE_KEY) == 160 + 62
    days = read_days(deployment, midnight, 2, "--verify")
    assert get_column(days, "record_count") == get_column(days, "source_record_count") == [100, 62]

    deployment.graph.update_tenant(roles=ROLES - {"AuditLog.Read.All"})
    deployment.graph.revoke_tokens()
    result = run_command(deployment, "report", "--since", "6d", "--verify")
    assert result.returncode == 1
    assert "is not verified" in result.stderr
    assert "AuditLog.Read.All" in result.stderr


def test_versions_and_unreadable_timestamps_are_counted_and_are_no_difference(deployment, midnight):
    deployment.graph.add_record(midnight + 5, b'{"id":"x","createdDateTime":"never"}')
    record = deployment.graph.add_record(time.time())
    deployment.start_beat()
    start_feed(deployment, rereads="3s,6s,9s,1h")
    deployment.wait_until(lambda: deployment.redis.llen(QUEUE_KEY) == 162)
    deployment.graph.update_record(record)
    deployment.wait_until(lambda: deployment.redis.llen(QUEUE_KEY) == 163)
    days = run_json(deployment, "report", "--since", "6d", "--verify")["days"]
    assert sum(get_column(days, "record_count")) == 163
    assert sum(filter(None, get_column(days, "source_record_count"))) == 162


def test_days_from_before_the_counts_say_that_they_have_none(deployment, midnight):
    start_feed(deployment)
    deployment.redis.delete(deployment.get_feed_key("day_counts"))
    assert get_column(read_days(deployment, midnight, 3), "record_count") == [None, None, 0]
    deployment.graph.add_record(time=midnight + 2 * DAY_SECONDS)
    replay_range(deployment, midnight + 2 * DAY_SECONDS, midnight + 3 * DAY_SECONDS)
    since = format_timestamp(midnight)
    assert run_command(deployment, "report", "--since", since).stdout.count("no count") == 2
    output = run_command(deployment, "report", "--since", since, "--csv").stdout
    rows = list(csv.DictReader(output.splitlines()))
    assert get_column(rows, "record_count")[:3] == ["", "", "1"]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", 'a,"b"'])
def test_csv_keeps_text_from_the_ledger_as_text(name):
    config = SimpleNamespace(tenant_name=name, source_name="signins")
    report = DayReport(config, TimeRange(0, DAY_SECONDS), 5, "final", [], None)
    [row] = csv.DictReader(render_csv([ReportRow(report)]).splitlines())
    assert row["tenant"] == (name if name[0] == "a" else f"'{name}")


def test_unread_days_are_pending_and_old_counts_are_deleted(deployment, midnight):
    deployment.graph.inject_fault(500)
    worker = deployment.start_worker()
    key, old_day = deployment.get_feed_key("day_counts"), midnight // DAY_SECONDS - 401
    assert get_column(read_days(deployment, midnight, 2), "state") == ["pending"] * 2
    deployment.redis.hset(key, mapping=dict.fromkeys([old_day, old_day + 5], json.dumps({})))
    deployment.graph.clear_faults()
    deployment.wait_until(lambda: deployment.redis.llen(QUEUE_KEY) == 160)
    assert deployment.redis.hmget(key, [old_day, old_day + 5]) == [None, b"{}"]

    worker.stop_process()
    result = run_command(deployment, "report", "--since", "6d", "--verify")
    assert result.returncode == 1
    assert "no running worker" in result.stderr
