import time
from email.utils import parsedate_to_datetime

import pytest
import requests

from exporter.emulator.local import wait_until


def test_every_response_has_a_date_header(graph, client):
    for offset in [0, -3600]:
        graph.set_options(date_offset_seconds=offset)
        graph.inject_fault(503, count=1)
        earliest = int(time.time())
        responses = [client.get_page(), client.get_page(), client.session.get(graph.login_url)]
        assert [response.status_code for response in responses] == [503, 200, 404]
        for response in responses:
            date = parsedate_to_datetime(response.headers["Date"]).timestamp()
            assert earliest <= date - offset <= time.time()


def test_connection_is_open_until_the_client_closes_it_even_during_a_stall(graph, client):
    client.get_page()
    (request,) = graph.get_requests()
    assert request.connection_id in graph.get_open_connection_ids()
    graph.inject_fault("stall")
    with pytest.raises(requests.Timeout):
        client.get_page(timeout=0.2)
    wait_until(lambda: request.connection_id not in graph.get_open_connection_ids())
