"""`graph-exporter slices`."""

import subprocess
import time

from exporter.time_range import format_timestamp, parse_timestamp
from tests.cli.support import (
    HOUR,
    TWO_TENANTS,
    WORKER_ID,
    build_command,
    create_feeds,
    fail_oldest_slice,
    run_command,
    run_json,
)


def test_pages_of_the_list_hold_each_slice_once(deployment):
    create_feeds(deployment, **TWO_TENANTS)
    expected = [
        (feed.config.name, format_timestamp(pending.start))
        for feed in deployment.get_status().feeds
        for pending in feed.snapshot.ranges
    ]
    arguments = "slices", "list", "--limit", "3"
    pages = [run_json(deployment, *arguments, "--page", number) for number in "1234"]
    rows = [row for page in pages for row in page["slices"]]
    assert [(f"{row['tenant']}/{row['source']}", row["id"]) for row in rows] == expected
    assert {(page["total"], page["pages"]) for page in pages} == {(8, 3)}
    assert {row["lane"] for row in rows} == {"backlog", "fresh"}
    assert "--page 2 shows more" in run_command(deployment, *arguments).stdout


def test_slice_id_must_identify_exactly_one_slice(deployment):
    start = create_feeds(deployment, **TWO_TENANTS)
    slice_id = format_timestamp(start)
    ambiguous = run_command(deployment, "slices", "drop", slice_id, "--source", "alerts", "--yes")
    assert ambiguous.returncode == 2
    assert "contoso/alerts, fabrikam/alerts" in ambiguous.stderr
    assert run_command(deployment, "slices", "show", format_timestamp(start - 1)).returncode == 1
    assert not any(feed.gaps for feed in deployment.get_status().feeds)


def test_slices_show_leases_and_errors_and_retry_ends_a_back_off(deployment):
    create_feeds(deployment)
    time_range = fail_oldest_slice(deployment, "read failed")
    [failed] = run_json(deployment, "slices", "list", "--only", "failed")["slices"]
    leased = run_json(deployment, "slices", "list", "--only", "leased")["slices"]
    assert (failed["deliveries"], failed["nacks"], failed["last_error"]) == (1, 1, "read failed")
    assert [row["lease"]["holder"] for row in leased] == [WORKER_ID]
    assert run_json(deployment, "slices", "show", format_timestamp(time_range.stop - 1)) == failed
    assert run_json(deployment, "slices", "retry")["feeds"][0]["retried"] == 1
    assert run_json(deployment, "slices", "show", failed["id"])["due_at"] < failed["due_at"]
    assert "Nothing to retry" in run_command(deployment, "slices", "retry", leased[0]["id"]).stdout


def test_drop_asks_for_confirmation_and_drops_only_the_range_that_it_showed(deployment):
    start = create_feeds(deployment)
    feed = deployment.get_feed()
    since, until = map(format_timestamp, feed.snapshot.ranges[0].time_range)
    for stdin in ("n\n", ""):
        assert run_command(deployment, "slices", "drop", since, stdin=stdin).returncode == 1
    assert not deployment.get_feed().gaps

    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(build_command(deployment, "slices", "drop", since), **pipes) as process:
        assert any(until in line for line in process.stderr)
        deployment.admin.start_backfill([feed.config.id], start - HOUR)  # Extends the slice.
        process.communicate("y\n")
    [gap] = run_json(deployment, "status", exit_code=1)["feeds"][0]["gaps"]
    assert start + HOUR <= parse_timestamp(gap.pop("recorded_at")) <= time.time()
    assert gap == {"since": since, "until": until, "reason": "dropped", "acknowledged": True}
    result = run_json(deployment, "slices", "drop", format_timestamp(start - 1), "--yes")
    assert result["dropped_seconds"] == HOUR
