"""Checks a broker that is separate from `redis_url`."""

from collections.abc import Iterator

import redis

from exporter.cli.checks.finding import Finding
from exporter.ledger.keys import MAP_QUEUE, KeySpace
from exporter.redis.connection import create_client
from exporter.redis.errors import describe_redis_error
from exporter.redis.validation import probe_writes
from exporter.settings import Settings, SettingsError
from exporter.settings.broker import BROKER_VARIABLE, parse_broker_override, unquote_broker_variable
from exporter.settings.redis_address import RedisAddress

CONNECT_TIMEOUT_SECONDS = 5


def check_broker(settings: Settings) -> Iterator[Finding]:
    try:
        address = parse_broker_override(settings)
    except SettingsError as error:
        yield Finding("failed", "settings", str(error))
        return
    if address:
        yield _check_redis_broker(address, KeySpace(settings.key_prefix))
    elif url := unquote_broker_variable():
        yield _check_other_broker(url)


def _check_redis_broker(address: RedisAddress, keys: KeySpace) -> Finding:
    try:
        with create_client(address) as client:
            client.ping()
            error_message = probe_writes(
                client, [keys.get_queue_key(MAP_QUEUE), keys.get_beat_lock_key()]
            )
    except redis.RedisError as error:
        error_message = describe_redis_error(error)
    if error_message:
        detail = error_message.replace("redis_url", BROKER_VARIABLE)
        return Finding("failed", "broker", f"{detail} ({BROKER_VARIABLE} is {address})")
    return Finding("ok", "broker", f"{address} can hold the task queues and the schedule")


def _check_other_broker(url: str) -> Finding:
    import kombu

    try:
        with kombu.Connection(url, connect_timeout=CONNECT_TIMEOUT_SECONDS) as connection:
            connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
            return Finding("ok", "broker", f"{connection.transport_cls} accepts connections")
    except Exception as error:  # Each transport has its own errors, which may quote the URL.
        cause = getattr(error, "strerror", None) or type(error).__name__
        return Finding("failed", "broker", f"cannot connect to {BROKER_VARIABLE}: {cause}")
