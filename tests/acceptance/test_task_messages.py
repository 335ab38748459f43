"""Direct calls through the broker, and the accounting of a failed task."""

import base64
import json
import re
import sys
import time

from exporter.time_range import format_timestamp
from tests.deployment import QUEUE_KEY
from tests.monitoring.metrics_client import MonitoredWorker
from tests.support import parametrize_pools

DIRECT_CALL_SCRIPT = """
import json, sys
from exporter.celery import tasks
task = getattr(tasks, sys.argv[2])
task.config_update_from_file(sys.argv[1])
task.delay(*json.loads(sys.argv[3]))
"""


def send_direct_call(deployment, task_name, *arguments):
    command = [sys.executable, "-c", DIRECT_CALL_SCRIPT, deployment.write_config(), task_name]
    sender = deployment.start_process("sender", [*command, json.dumps(arguments)])
    assert sender.process.wait() == 0, sender.output


@parametrize_pools
def test_no_record_of_a_failed_task_appears_in_an_event_or_the_log(deployment, pool):
    deployment.add_backlog(1, 3)
    deployment.graph.inject_fault(500, count=1)
    deployment.redis.set(f"{QUEUE_KEY}:wrong", "not a list")
    events = deployment.enter_context(deployment.redis.pubsub(ignore_subscribe_messages=True))
    events.psubscribe("*celeryev*")
    worker = deployment.start_worker("-E", "-l", "INFO", pool=pool, queue_key=f"{QUEUE_KEY}:wrong")
    send_direct_call(deployment, "store_records", [{"userPrincipalName": "alice"}])
    deployment.wait_until(lambda: "graph.store_records failed" in worker.output)
    deployment.redis.delete(f"{QUEUE_KEY}:wrong")
    deployment.wait_until_delivered(f"{QUEUE_KEY}:wrong")

    bodies = []

    def have_both_tasks_failed():
        while message := events.get_message(timeout=0.1):
            bodies.append(base64.b64decode(json.loads(message["data"])["body"]).decode())
        return "".join(bodies).count("task-failed") >= 2

    deployment.wait_until(have_both_tasks_failed)
    pattern = f"userPrincipalName|{deployment.settings['client_secret']}"
    assert not re.search(pattern, "".join([worker.output, *bodies]))
    assert "Traceback" not in worker.output


def test_a_page_that_a_direct_call_of_the_previous_release_staged_is_delivered(
    deployment, format_1_source_tree
):
    start = (
        int(time.time()) - 3600
    )  # The new ledger starts later, so only the direct call reads it.
    deployment.graph.add_traffic(start, start + 2, 5)
    deployment.settings["start_from"] = "5s"
    deployment.source_tree = format_1_source_tree
    old_worker = deployment.start_worker("-Q", "graph.fetch")
    send_direct_call(deployment, "fetch_stream", *map(format_timestamp, [start, start + 1]))
    deployment.wait_until(lambda: deployment.redis.llen("graph.store"))
    old_worker.stop_process()

    deployment.source_tree = None
    worker = deployment.start_worker("-Q", "graph.store")
    deployment.wait_until_delivered(timeout=20)
    assert "Traceback" not in worker.output


def test_an_undecodable_response_is_counted_under_its_status(deployment):
    deployment.add_backlog(1, 3)
    deployment.graph.inject_fault("not_json", count=1)
    worker = MonitoredWorker(deployment)
    deployment.wait_until_delivered()
    deployment.wait_until(
        lambda: (
            worker.get_value("requests_total", status="200") == len(deployment.graph.get_requests())
        )
    )
    assert worker.get_value("requests_total", status="error") == 0
