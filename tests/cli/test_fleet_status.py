"""`graph-exporter status` for more feeds than it shows in detail."""

import re
import time

import pytest
from rich.cells import cell_len

from exporter.cli.rendering.status_view import MAX_LISTED_PROBLEMS
from exporter.ledger.client import LedgerClient
from exporter.ledger.keys import TASK_QUEUES
from exporter.ledger.models import Failure
from exporter.ledger.rate_limiter import RateLimiter
from exporter.ledger.snapshots import FEEDS_PER_CALL
from exporter.pipeline.retry_policy import THROTTLED_ERROR_PREFIX
from exporter.time_range import parse_timestamp
from tests.cli.support import (
    CONFIG_ID,
    TERMINAL_VARIABLES,
    WORKER_ID,
    create_feeds,
    run_command,
    run_json,
)


def create_fleet(deployment, tenant_names):
    """Create a feed with a backlog for each tenant, and return the ledger of a running worker."""
    entries = [{"name": name, "tenant": f"t{index}.com"} for index, name in enumerate(tenant_names)]
    create_feeds(deployment, tenant=None, tenants=entries, stream_frame=60)
    ledger = LedgerClient(deployment.scripts, WORKER_ID, CONFIG_ID)
    ledger.send_heartbeat([*TASK_QUEUES, "beat"], 59)
    return ledger


def list_tenant_names(count):
    return [f"t{index}" for index in range(count)]


def fail_feed(ledger, tenant_index, message, pause_seconds=0):
    lease = ledger.claim_slice(f"t{tenant_index}.com/signins").lease
    ledger.nack_slice(lease, Failure(message, "feed", pause_seconds))


def list_rows(output):
    """Return the name, state and cause of each row of the table."""
    return [tuple(row.split()[:3]) for row in output.partition("\n\n")[0].splitlines()[1:]]


def test_each_feed_has_one_row_and_the_worst_is_first(deployment):
    ledger = create_fleet(deployment, list_tenant_names(5))
    deployment.admin.set_paused(["t0.com/signins"], is_paused=True)
    deployment.redis.set(deployment.get_feed_key("blocked", tenant="t1"), "no subscriber")
    deployment.admin.start_backfill(["t3.com/signins"], int(time.time()) - 86400)
    fail_feed(ledger, 4, "Graph returned 403")
    result = run_command(deployment, "status")
    assert list_rows(result.stdout) == [
        ("t4/signins", "failing", "read_error"),
        ("t1/signins", "blocked", "queue_blocked"),
        ("t3/signins", "catching_up", "backlog"),
        ("t2/signins", "catching_up", "backlog"),
        ("t0/signins", "paused", "paused"),
    ]
    assert re.findall(r"(?m)^(\S+)  \w+  lag ", result.stdout) == ["t4/signins", "t1/signins"]
    assert "\n  Graph returned 403\n" in result.stdout
    assert result.returncode == 1
    assert result.stdout.isascii()
    assert " \n" not in result.stdout
    assert run_command(deployment, "status", "--details").stdout.count(" delivered, ") == 5


def test_a_shared_problem_is_described_once_and_different_ones_separately(deployment):
    ledger = create_fleet(deployment, list_tenant_names(32))
    for index in range(30):
        fail_feed(ledger, index, f"Graph returned 403 for t{index}.com (request-id r{index})")
    for index in (30, 31):
        fail_feed(ledger, index, "Graph returned 500 for")
    output = run_command(deployment, "status").stdout
    assert (output.count("returned 403"), output.count("returned 500")) == (1, 1)
    assert "30 feeds  failing  read_error\n" in output
    assert "and 24 more\n  for example, t0/signins:\n  Graph returned 403 for t0.com" in output
    assert "t30/signins, t31/signins\n  Graph returned 500" in output


def test_a_shared_cause_does_not_hide_the_error_of_one_feed(deployment):
    ledger = create_fleet(deployment, list_tenant_names(6))
    fail_feed(ledger, 3, "Graph returned 403")
    ledger.send_heartbeat([*TASK_QUEUES, "beat"], 0)
    output = run_command(deployment, "status").stdout
    assert "5 feeds  stalled  no_worker\n" in output
    assert "last error: Graph returned 403" in output


def test_the_number_of_described_problems_is_limited(deployment):
    feed_count = MAX_LISTED_PROBLEMS + 2
    ledger = create_fleet(deployment, list_tenant_names(feed_count))
    for index in range(feed_count):
        fail_feed(ledger, index, f"error code {index}")
    output = run_command(deployment, "status").stdout
    assert output.count("error code") == MAX_LISTED_PROBLEMS
    assert "2 more problems; see --needs-attention --details" in output
    output = run_command(deployment, "status", "--needs-attention", "--details").stdout
    assert output.count("error code") == feed_count


def test_needs_attention_lists_only_those_feeds_and_counts_all(deployment):
    ledger = create_fleet(deployment, list_tenant_names(6))
    result = run_command(deployment, "status", "--needs-attention")
    assert result.returncode == 0
    assert result.stdout == "6 feeds: 6 catching_up. 0 gaps. 1 worker. Beat is running.\n"
    assert run_json(deployment, "status", "--needs-attention")["feeds"] == []
    fail_feed(ledger, 2, "Graph returned 403")
    output = run_command(deployment, "status", "--needs-attention").stdout
    assert list_rows(output) == [("t2/signins", "failing", "read_error")]
    assert "6 feeds: 5 catching_up, 1 failing" in output
    [feed] = run_json(deployment, "status", "--needs-attention", exit_code=1)["feeds"]
    assert feed["tenant"] == "t2"
    assert run_json(deployment, "status", "--needs-attention", "--tenant-name", "t1")["feeds"] == []


@pytest.mark.parametrize("width", [80, 160])
def test_rows_fit_the_terminal_and_long_names_stay_distinct(deployment, width):
    names = [f"northwind-traders-international-holdings-europe-{index}" for index in range(5)]
    ledger = create_fleet(deployment, [*names, "株式会社" * 6])
    fail_feed(ledger, 0, "Graph returned 403", pause_seconds=200)
    output = run_command(
        deployment, "status", **TERMINAL_VARIABLES | {"COLUMNS": str(width)}
    ).stdout
    table = re.sub(r"\x1b\[[\d;]*m", "", output).partition("\n\n")[0]
    [row_width] = set(map(cell_len, table.splitlines()))
    assert row_width <= width
    assert len({name for name, _, _ in list_rows(table)}) == 6
    assert table.count("/signins ") == 6
    assert " in 3m " in table
    assert (names[1] in table) == ("queued" in table) == (width == 160)


def test_status_shows_when_a_failing_feed_is_retried(deployment):
    ledger = create_fleet(deployment, list_tenant_names(3))
    failed_at = time.time()
    fail_feed(ledger, 0, "Graph returned 403", pause_seconds=200)
    fail_feed(ledger, 1, f"{THROTTLED_ERROR_PREFIX}Graph returned 429")
    config = deployment.get_feed(tenant="t1").config
    RateLimiter(deployment.scripts).pause_bucket(config, 500, reduce_rate=False)
    failing, throttled, other = run_json(deployment, "status", exit_code=1)["feeds"]
    assert failed_at + 199 <= parse_timestamp(failing["retry_at"]) <= time.time() + 201
    assert failed_at + 499 <= parse_timestamp(throttled["retry_at"]) <= time.time() + 501
    assert other["retry_at"] is None
    output = run_command(deployment, "status").stdout
    assert re.search(rf"next retry in [23]m[ \w]*, at {failing['retry_at']}\n", output)
    run_command(deployment, "slices", "retry")
    status = run_json(deployment, "status", exit_code=1)
    assert status["feeds"][0]["retry_at"] == status["now"]


def test_a_damaged_feed_hides_no_other_feed_of_its_script_call(deployment):
    feed_count = 2 * FEEDS_PER_CALL + 1
    create_fleet(deployment, list_tenant_names(feed_count))
    keys = [deployment.get_feed_key(tenant="t0"), deployment.get_feed_key("gaps", tenant="t40")]
    deployment.redis.mset(dict.fromkeys(keys, "not JSON"))
    status = deployment.get_status()
    assert status.unreadable_feed_ids == ["t0.com/signins", "t40.com/signins"]
    assert len({feed.config.id for feed in status.feeds}) == feed_count - 2
