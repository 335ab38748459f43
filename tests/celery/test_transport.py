import pytest

from exporter.celery.config import CeleryConfigDev
from exporter.celery.transport import BrokerConnection, SentinelTransport
from exporter.ledger.keys import FETCH_QUEUE
from exporter.settings.redis_address import parse_redis_address
from tests.celery.malformed_entries import MALFORMED_ENVELOPES, MARKER


@pytest.fixture
def connection(shared_redis):
    shared_redis.flushall()
    url = f"redis://127.0.0.1:{shared_redis.get_connection_kwargs()['port']}/0"
    options = CeleryConfigDev.broker_transport_options
    with BrokerConnection(
        url, transport_options=options, address=parse_redis_address(url)
    ) as connection:
        yield connection


def test_a_malformed_entry_is_logged_once_without_its_content(connection, shared_redis, caplog):
    with connection.SimpleQueue(FETCH_QUEUE) as queue:
        shared_redis.lpush(FETCH_QUEUE, *MALFORMED_ENVELOPES)
        queue.put(["valid"])
        assert queue.get(timeout=10).payload == ["valid"]
    assert len(caplog.messages) == len(MALFORMED_ENVELOPES)
    assert all(f"message from {FETCH_QUEUE}: " in message for message in caplog.messages)
    assert MARKER not in caplog.text


def test_an_unacknowledged_message_is_not_restored_on_close(connection, shared_redis):
    with (
        connection.channel() as channel,
        connection.SimpleQueue(FETCH_QUEUE, channel=channel) as queue,
    ):
        queue.put(["unacknowledged"])
        queue.get(timeout=10)
    assert shared_redis.llen(FETCH_QUEUE) == 0


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_copy_that_switches_sentinels_keeps_its_transport_and_hides_the_password(is_pooled):
    urls = "sentinel://127.0.0.1:1/0;sentinel://127.0.0.1:2/0"
    connection = BrokerConnection(
        urls, address=parse_redis_address(f"{urls}?sentinel_password={MARKER}")
    )
    connection = connection.Pool(1).acquire() if is_pooled else connection.clone()
    connection.maybe_switch_next()
    assert isinstance(connection.transport, SentinelTransport)
    assert connection.address.sentinel_password == MARKER
    assert connection.as_uri() == "sentinel://:**@127.0.0.1:2/0"
    assert MARKER not in repr(connection.info())
