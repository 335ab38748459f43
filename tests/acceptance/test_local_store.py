"""A worker that consumes the store queue stores its own pages without a task message."""

import pytest


@pytest.mark.parametrize("pool", ["gevent", "prefork"])
def test_a_worker_of_all_queues_sends_no_store_message(deployment, pool):
    _, end = deployment.add_backlog(seconds=5, rate=100)
    worker = deployment.start_worker("--loglevel", "INFO", pool=pool)
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()
    assert "graph.fetch_stream[" in worker.output
    assert "graph.store_records[" not in worker.output
