"""Configures the broker and RedBeat from `redis_url` or `CELERY_BROKER_URL`."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from celery import Celery
from redbeat.schedulers import RedBeatConfig

from exporter.celery.transport import BrokerConnection
from exporter.ledger.keys import KeySpace
from exporter.redis.connection import create_client, get_tls_options
from exporter.settings import Settings, SettingsError, load_settings
from exporter.settings.broker import parse_broker_override, unquote_broker_variable
from exporter.settings.redis_address import RedisAddress


def configure_broker_from_variables(app: Celery) -> None:
    """Apply a `key_prefix` to Celery's own commands, such as `inspect`, which take no settings."""
    with suppress(SettingsError):  # A worker reports it, unless its flags correct it.
        if (settings := load_settings({})).key_prefix:
            configure_broker(app, settings)


def configure_broker(app: Celery, settings: Settings) -> None:
    """Use `redis_url` for the broker and the schedule, unless `CELERY_BROKER_URL` is set.

    With a broker other than Redis, the schedule stays at `redis_url`.
    """
    override = parse_broker_override(settings)
    address, keys = override or settings.redis_url, KeySpace(settings.key_prefix)
    if override or not unquote_broker_variable():
        url = _build_broker_url(address)
        app.conf.update(broker_url=url, broker_read_url=url, broker_write_url=url)
        app.conf.broker_use_ssl = get_tls_options(address) or False
    options = {"master_name": address.master_name} if address.master_name else {}
    options["global_keyprefix"] = keys.key_prefix
    app.conf.broker_transport_options = app.conf.broker_transport_options | options
    app.amqp.Connection = partial(BrokerConnection, address=address)
    app.conf.redbeat_key_prefix = keys.schedule_prefix
    # RedBeat only displays this URL, with a parser that accepts one host. It uses the client below.
    app.conf.redbeat_redis_url = str(replace(address, hosts=address.hosts[:1]))
    app.redbeat_conf = RedBeatConfig(app)
    app.redbeat_redis = create_client(address, decode_responses=True)


def _build_broker_url(address: RedisAddress) -> str:
    if address.socket_path:
        return f"redis+socket://{quote(str(address.socket_path))}"
    user, password = quote(address.username or "", safe=""), quote(address.password or "", safe="")
    login = f"{user}:{password}@" if user or password else ""
    netlocs = address.netlocs if address.master_name else address.netlocs[:1]
    return ";".join(f"{address.scheme}://{login}{netloc}/{address.db}" for netloc in netlocs)
