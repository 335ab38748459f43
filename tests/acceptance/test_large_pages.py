"""Pages that are inflated in a native thread, and whose records are staged without a copy."""


def test_the_records_of_a_large_page_arrive_unchanged(deployment):
    _, end = deployment.add_backlog(seconds=2, rate=200, record_size=50_000)
    deployment.start_worker()
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()


def test_large_pages_of_one_slice_arrive_once_although_their_stores_overlap(deployment):
    _, end = deployment.add_backlog(seconds=1, rate=900, record_size=50_000)
    worker = deployment.start_worker(page_size=200)
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()
    assert "Traceback" not in worker.output
