import time
from concurrent.futures import ThreadPoolExecutor


def test_quota_is_shared_within_a_group_and_slow_pages_overlap(graph, client):
    graph.set_options(full_page_seconds=25)  # 0.75 s for an empty page
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: client.get_page(), range(8)))
    log = graph.get_requests()
    assert max(request.time for request in log) < min(request.response_time for request in log)

    graph.set_options(full_page_seconds=0, enforce_quota=True, time_scale=10)
    responses = [client.get_page(source=source) for source in ["signins", "provisioning"] * 3]
    assert [response.status_code for response in responses] == [200] * 5 + [429]
    time.sleep(float(responses[-1].headers["Retry-After"]))
    assert client.get_page().status_code == 200
    graph.set_options(time_scale=1)
    _, second = (client.get_page(source="risk_detections") for _ in range(2))
    assert (second.status_code, second.headers.get("Retry-After")) == (429, None)
