"""kombu's Redis transports, adapted to follow a failover and to drop malformed entries."""

from typing import Any

import kombu
import redis
from kombu.connection import ConnectionPool, PooledConnection
from kombu.transport import redis as kombu_redis

from exporter.celery.config import PRIORITY_SEPARATOR
from exporter.celery.messages import MalformedMessageError, log_dropped_message, validate_envelope
from exporter.redis.connection import get_cluster_options, get_sentinel_options
from exporter.redis.server_connections import (
    PrimaryConnection,
    SecurePrimaryConnection,
    UnixSocketConnection,
)
from exporter.settings.redis_address import RedisAddress


class _ValidatingChannel(kombu_redis.Channel):  # type: ignore[misc]
    # Restoring unacked messages during an outage would write them as pickles to the temporary
    # directory. A stopping worker releases their leases instead.
    do_restore = False

    def __init__(self, transport: Any, **options: Any) -> None:
        self.address: RedisAddress = transport.client.address
        super().__init__(transport, **options)

    def _create_client(self, asynchronous: bool = False) -> redis.Redis:
        client: redis.Redis = super()._create_client(asynchronous)
        if asynchronous:  # The clients that consume.
            client.set_response_callback("BRPOP", self._filter_list_entry)
        return client

    def _filter_list_entry(self, reply: list[bytes] | None, **_: object) -> list[bytes] | None:
        """Replace a malformed entry with None, the reply of a BRPOP that timed out."""
        return reply if reply and self._accept_entry(*reply) else None

    def _handle_message(self, client: object, reply: list[Any]) -> dict[str, Any]:
        """Clear the data of a malformed Pub/Sub message, so that kombu skips it."""
        event: dict[str, Any] = super()._handle_message(client, reply)
        is_message = event["type"] in {b"message", b"pmessage"}
        if is_message and not self._accept_entry(event["channel"], event["data"]):
            event["data"] = None
        return event

    def _accept_entry(self, key: bytes, entry: bytes) -> bool:
        """Return whether `entry` is well-formed, and log it as dropped if not."""
        try:
            validate_envelope(entry, self)
        except MalformedMessageError as error:
            list_key = key.decode(errors="replace").partition(PRIORITY_SEPARATOR)[0]
            log_dropped_message(list_key, error)
            return False
        return True


class RedisTransport(kombu_redis.Transport):  # type: ignore[misc]
    class Channel(_ValidatingChannel):
        connection_class = PrimaryConnection
        connection_class_ssl = SecurePrimaryConnection

        def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
            """kombu has no attribute that selects the class for a Unix socket or a cluster."""
            parameters: dict[str, Any] = super()._connparams(asynchronous) | {"driver_info": None}
            options = get_cluster_options(self.address)
            if "path" in parameters:
                options = {"connection_class": UnixSocketConnection}
            if options:
                bases = options["connection_class"], parameters["connection_class"]
                parameters |= options | {"connection_class": type("Connection", bases, {})}
            return parameters

        def _subscribe(self) -> None:
            """With a hash tag, subscribe by name if possible: some services lack PSUBSCRIBE."""
            topics = [
                topic
                for queue in self.active_fanout_queues
                for topic in self._get_subscribe_topics(queue)
            ]
            if topics and self._can_subscribe_by_name(topics):
                self.subclient.subscribe(topics)
                self._in_listen = self.subclient.connection
            else:
                super()._subscribe()

        def _unsubscribe_from(self, queue: str) -> None:
            topics = self._get_subscribe_topics(queue)
            if not self._can_subscribe_by_name(topics):
                super()._unsubscribe_from(queue)
            elif self.subclient.connection and self.subclient.connection.is_connected:
                self.subclient.unsubscribe(topics)

        def _can_subscribe_by_name(self, topics: list[str]) -> bool:
            return bool(self.address.hash_tag) and "*" not in "".join(topics)


class SentinelTransport(kombu_redis.SentinelTransport):  # type: ignore[misc]
    class Channel(_ValidatingChannel, kombu_redis.SentinelChannel):  # type: ignore[misc]
        @property
        def sentinel_kwargs(self) -> Any:
            return get_sentinel_options(self.address)


TRANSPORTS = {"redis": RedisTransport, "rediss": RedisTransport, "sentinel": SentinelTransport}


class BrokerConnection(kombu.Connection):  # type: ignore[misc]
    """Selects the transport by URL scheme.

    Celery's `broker_transport` is no alternative: kombu discards it when it switches to the next
    sentinel's URL, and displays it in place of the scheme.
    """

    def __init__(self, *args: Any, address: RedisAddress, **options: Any) -> None:
        """`address` is no transport option, because `celery inspect` shows those."""
        super().__init__(*args, **options)
        self.address = address

    def get_transport_cls(self) -> Any:
        return TRANSPORTS.get(self.transport_cls) or super().get_transport_cls()

    def clone(self, **options: Any) -> Any:
        return super().clone(address=self.address, **options)

    def Pool(self, limit: int | None = None, **options: Any) -> Any:  # noqa: N802  kombu's name.
        return _BrokerConnectionPool(self, limit, **options)


class _PooledBrokerConnection(BrokerConnection, PooledConnection):  # type: ignore[misc]
    pass


class _BrokerConnectionPool(ConnectionPool):  # type: ignore[misc]
    """The producers' pool. kombu's creates base connections, which use the base transports."""

    def new(self) -> _PooledBrokerConnection:
        template = self.connection
        options = dict(template._info(resolve=False), address=template.address)
        return _PooledBrokerConnection(self, **options)
