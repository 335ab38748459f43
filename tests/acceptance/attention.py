"""Assertions on how a deployment reports a cause: in `status`, in the metrics and in the log."""

from tests.monitoring.metrics_client import find_samples
from tests.support import get_warnings

TIMEOUT_SECONDS = 40
SHORT_PERIOD = {"streams": 1, "stream_frame": 1}
"""The settings with the shortest grace period, which is 8 s."""


def find_log_lines(process, text):
    return [message for _, message in get_warnings(process) if text in message]


def advance_clocks(deployment, redis_clock, seconds):
    """Let time pass at once, on both clocks that the ledger follows: the source's and Redis's."""
    deployment.graph.set_options(date_offset_seconds=seconds)
    redis_clock.set_offset(seconds)


def assert_cause_reported(deployment, worker, state, cause, remedy, **labels):
    """Wait for the state of the feed with these metric `labels`. Return its `status --json` entry.

    `worker` is a `MonitoredWorker`.
    """
    labels = {"source": "signins"} | labels
    try:
        deployment.wait_until(
            lambda: worker.get_value("needs_attention", cause=cause, **labels),
            TIMEOUT_SECONDS,
            f"the cause {cause}",
        )
    except TimeoutError as error:
        result = deployment.run_cli("status")
        error.add_note(f"status exited with {result.returncode}: {result.stdout[:600]}")
        raise
    assert worker.get_value("state", state=state, **labels) == 1
    status = deployment.get_status_json()
    [feed] = [feed for feed in status["feeds"] if labels.items() <= feed.items()]
    assert (status["exit_code"], feed["state"], feed["cause"]) == (1, state, cause), feed
    assert remedy in feed["detail"], feed
    deployment.wait_until(lambda: find_log_lines(worker.process, remedy), description="a log line")
    return feed


def assert_recovery(deployment, worker):
    """Wait until every feed is `ok`."""

    def are_all_feeds_ok():
        samples = find_samples(worker.scrape_metrics(), "state", state="ok")
        return samples and all(sample.value for sample in samples)

    deployment.wait_until(are_all_feeds_ok, TIMEOUT_SECONDS, "every feed to be ok")
    assert deployment.run_cli("status").returncode == 0
    assert "Traceback" not in deployment.read_logs()
