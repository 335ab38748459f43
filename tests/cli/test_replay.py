"""`graph-exporter replay`."""

import json
from collections import Counter

import pytest

from exporter.time_range import DAY_SECONDS, format_timestamp
from tests.cli.support import TWO_TENANTS, create_feeds, run_command, run_json
from tests.deployment import QUEUE_KEY


def build_arguments(since, until):
    return "replay", "--since", format_timestamp(since), "--until", format_timestamp(until)


def test_replay_delivers_exactly_its_time_range_again(deployment):
    start, end = deployment.add_backlog(300, 2)
    deployment.set_start_from(start + 100)
    deployment.start_worker(rereads="1h")  # The ledger keeps the digests until the last re-read.
    deployment.wait_until_complete(end)
    expected = Counter(deployment.read_records())
    for since, until, flags in [
        (start + 150, start + 160, ()),
        (start + 10, start + 20, ("--queue_key", QUEUE_KEY)),
    ]:
        assert run_json(deployment, *build_arguments(since, until), *flags)["finished"]
        expected.update(deployment.graph.get_records(since, until))
        assert Counter(deployment.read_records()) == expected
    assert expected.total() == 440


@pytest.mark.parametrize("queue_type", ["list", "stream"])
def test_replay_to_another_key_leaves_the_live_queues_unchanged(deployment, queue_type):
    start, end = deployment.add_backlog(100, 2)
    deployment.graph.add_traffic(start, end, 1, source="directory_audits")
    deployment.settings |= {"sources": "signins,directory_audits", "rereads": "1h"}
    deployment.settings |= {"queue_key": "live", "queue_type": queue_type}
    deployment.start_worker()
    deployment.wait_until_delivered("live")
    deployment.wait_until_delivered("live:directory_audits", source="directory_audits")
    expected = Counter()
    for _ in range(2):
        arguments = build_arguments(start + 10, start + 20)
        result = deployment.run_cli(*arguments, "--queue_key", "case42", "--json")
        assert result.returncode == 0, result.stderr
        assert [feed["key"] for feed in json.loads(result.stdout)["feeds"]] == ["case42"] * 2
        assert result.stderr.startswith("Done: 30 records delivered")
        for source in ("signins", "directory_audits"):
            expected.update(deployment.graph.get_records(start + 10, start + 20, source=source))
        assert Counter(deployment.read_records("case42")) == expected
    deployment.assert_delivered_once(deployment.read_records("live"))
    assert [feed["delivered"] for feed in deployment.get_status_json()["feeds"]] == [100, 200]


def test_temporary_feed_is_skipped_by_replay_and_selected_by_its_key(deployment):
    start = create_feeds(deployment)
    arguments = *build_arguments(start, start + 10), "--no-wait"
    run_json(deployment, *arguments, "--queue_key", "case42")
    feeds = deployment.get_status_json()["feeds"]
    keys = [(feed["key"], feed["temporary"]) for feed in feeds]
    assert keys == [(QUEUE_KEY, False), ("case42", True)]
    assert [feed["key"] for feed in run_json(deployment, *arguments)["feeds"]] == [QUEUE_KEY]
    drop_arguments = "slices", "drop", format_timestamp(start), "--yes", "--queue_key", "case42"
    result = deployment.run_cli(*drop_arguments, "--json", queue_key=QUEUE_KEY)
    assert (json.loads(result.stdout)["dropped_seconds"], result.stderr) == (10, "")
    [live_feed] = deployment.get_status_json()["feeds"]
    assert (live_feed["key"], live_feed["gaps"]) == (QUEUE_KEY, [])


def test_replay_refuses_reversed_times_and_unusable_keys(deployment):
    create_feeds(deployment, **TWO_TENANTS)
    deployment.redis.set("cache", "a string")
    for flags, message in [
        ("--until 3h", "must be later than"),
        (f"--until 1h --queue_key {QUEUE_KEY}:contoso", "the live queue of contoso/signins"),
        ("--until 1h --queue_key graph.fetch", "Celery uses the key"),
        ("--until 1h --queue_key cache", "has the type string"),
    ]:
        result = run_command(deployment, "replay", "--since", "2h", *flags.split())
        assert result.returncode == 2
        assert message in result.stderr
    assert len(deployment.get_status_json()["feeds"]) == 4


def test_replay_reports_time_that_the_source_no_longer_retains(deployment):
    create_feeds(deployment)
    arguments = "replay", "--since", "40d", "--until", "29d", "--no-wait"
    [feed] = run_json(deployment, *arguments)["feeds"]
    assert feed["expired_seconds"] == pytest.approx(10 * DAY_SECONDS, rel=0.01)
    assert feed["expired_seconds"] + feed["added_seconds"] == 11 * DAY_SECONDS
    result = run_command(deployment, "replay", "--since", "50d", "--until", "40d")
    assert "nothing to replay; the source no longer retains the first 10d" in result.stdout
    assert deployment.get_status_json()["feeds"][0]["gaps"] == []


def test_wait_for_a_paused_feed_names_the_resume_command(deployment):
    deployment.add_backlog(1, 1)
    deployment.start_worker()
    deployment.wait_until_delivered()
    run_command(deployment, "pause")
    result = run_command(deployment, "replay", "--since", "3h", "--until", "2h")
    assert result.returncode == 1
    assert "graph-exporter resume" in result.stderr
