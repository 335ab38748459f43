"""`report` and the outputs use a record's own time, however late its blob is."""

import json

from exporter.ledger.history import read_histories
from exporter.monitoring.day_report import build_day_reports
from exporter.time_range import DAY_SECONDS, TimeRange, format_timestamp, parse_timestamp
from tests.acceptance.m365.support import SOURCE


def report_day(feed, second):
    time_range = TimeRange(second, second + 1)
    [history] = read_histories(feed.deployment.scripts, [feed.id], time_range).values()
    [report] = build_day_reports(feed.get_status(), history, time_range)
    return report.record_count, report.state


def test_a_day_counts_its_late_records_once_and_stays_provisional(feed):
    feed.settings["start_from"] = "6d"
    record_time = feed.now - 3 * DAY_SECONDS
    feed.add_blob(600, 5, record_time=record_time)
    assert feed.read_due_slices().final_until >= feed.now - 2
    assert report_day(feed, record_time) == (5, "provisional")
    assert report_day(feed, feed.now - 600)[0] == 0

    feed.add_blob(500, 2, record_time=record_time)
    feed.deployment.admin.start_replay([feed.id], TimeRange(feed.now - 700, feed.now - 400))
    feed.read_due_slices()
    assert report_day(feed, record_time) == (7, "provisional")


def test_an_expired_blob_is_a_gap_of_the_days_that_it_may_have_held(feed):
    feed.settings["start_from"] = "6d"
    feed.add_blob(600)
    feed.graph.inject_fault("management_error", code="AF20051", endpoint="blob")
    feed.read_due_slices()
    assert report_day(feed, feed.now - 3 * DAY_SECONDS) == (0, "gap")


def test_verification_finds_a_blob_that_was_listed_after_the_last_reread(deployment):
    deployment.settings |= {"sources": SOURCE, "start_from": "5d"}
    now = deployment.scripts.get_time()
    record_time = now - 3 * DAY_SECONDS
    deployment.graph.add_blob(now - 600, 5, source=SOURCE, record_time=record_time)
    deployment.start_worker()
    deployment.start_beat()
    deployment.wait_until_final(now - 60, source=SOURCE)
    deployment.graph.add_blob(now - 500, 2, source=SOURCE, record_time=record_time)

    bounds = "--since", format_timestamp(record_time), "--until", format_timestamp(record_time + 1)
    result = deployment.run_cli("report", *bounds, "--verify", "--json")
    [day] = json.loads(result.stdout)["days"]
    assert (result.returncode, day["record_count"], day["source_record_count"]) == (1, 5, 7)
    replay_arguments = result.stderr.splitlines()[-1].split()[1:6]
    assert deployment.run_cli(*replay_arguments).returncode == 0
    assert deployment.run_cli("report", *bounds, "--verify").returncode == 0


def test_an_export_has_record_timestamps_and_is_incomplete_without_a_subscription(feed, tmp_path):
    record_time = feed.now - 9 * DAY_SECONDS
    feed.add_blob(600, 3, record_time=record_time)
    feed.graph.set_subscription("missing", source="m365_general", tenant=feed.tenant)
    feed.settings["sources"] = f"{SOURCE},m365_general"
    result = feed.run_cli(
        "export", "--since", "7d", "--output-dir", tmp_path, "--format", "envelope"
    )

    manifest = json.loads((tmp_path / "manifest.json").read_text())
    completeness = {entry["source"]: entry["complete"] for entry in manifest["feeds"]}
    assert (result.returncode, completeness) == (1, {SOURCE: True, "m365_general": False})
    [path] = tmp_path.rglob("*.ndjson")
    timestamps = [json.loads(line)["@timestamp"] for line in path.read_text().splitlines()]
    assert list(map(parse_timestamp, timestamps)) == [record_time] * 3
