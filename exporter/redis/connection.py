"""Creates Redis clients, for one server, or for a primary behind Sentinel or in a cluster."""

import ssl
from dataclasses import replace
from typing import Any

import redis
from redis.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool

from exporter.redis.cluster_connection import ClusterConnection, SecureClusterConnection
from exporter.redis.cluster_topology import ClusterTopology, Node
from exporter.redis.command_packer import CommandPacker
from exporter.redis.server_connections import (
    PrimaryConnection,
    SecurePrimaryConnection,
    UnixSocketConnection,
)
from exporter.redis.tls_probe import validate_scheme
from exporter.settings import Settings
from exporter.settings.redis_address import RedisAddress

SOCKET_TIMEOUT_SECONDS = 5
DISCOVERY_TIMEOUT_SECONDS = 2

_topologies: dict[tuple[str, str | None], ClusterTopology] = {}
"""All clients of a process share one, so each knows the nodes that any has discovered."""


class _SchemeValidatingSentinel(Sentinel):
    def discover_master(self, service_name: str) -> Any:
        try:
            return super().discover_master(service_name)
        except MasterNotFoundError as error:
            use_tls = self.sentinel_kwargs["ssl"]
            # The message lists the clients whose request failed.
            for client in (client for client in self.sentinels if str(client) in str(error)):
                options = client.get_connection_kwargs()
                validate_scheme(options["host"], options["port"], use_tls=use_tls, is_sentinel=True)
            raise


def get_tls_options(address: RedisAddress) -> dict[str, Any]:
    if address.tls is None:
        return {}
    return {
        "ssl_cert_reqs": "required",
        "ssl_check_hostname": True,
        # Python's strict default rejects a CA without a keyUsage extension, unlike redis-cli.
        "ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT],
        **address.tls,
    }


def get_sentinel_options(address: RedisAddress) -> dict[str, Any]:
    """Return the options for connections to the sentinels themselves."""
    options = {"password": address.sentinel_password, "ssl": address.tls is not None}
    return options | {"socket_timeout": 1, "retry": None, "protocol": 2} | get_tls_options(address)


def get_cluster_options(address: RedisAddress) -> dict[str, Any]:
    """Return the options for connections that follow the hash tag's slot, if there is a tag."""
    if not address.hash_tag or address.master_name or address.socket_path:
        return {}
    tls_options = (
        {} if address.tls is None else {"cluster_names": [host for host, _ in address.hosts]}
    )

    def create_node_client(node: Node) -> redis.Redis:
        timeouts = dict.fromkeys(
            ("socket_timeout", "socket_connect_timeout"), DISCOVERY_TIMEOUT_SECONDS
        )
        node_address = replace(address, hosts=(node,), hash_tag=None)
        return create_client(node_address, redis.ConnectionPool, **timeouts, **tls_options)

    topology = ClusterTopology(address.hosts, address.hash_tag, create_node_client)
    return tls_options | {
        "connection_class": ClusterConnection if address.tls is None else SecureClusterConnection,
        "topology": _topologies.setdefault((repr(address), address.password), topology),
    }


def find_topology(client: redis.Redis) -> ClusterTopology | None:
    """Return None unless the client's address has a hash tag."""
    return client.get_connection_kwargs().get("topology")


def create_client(
    address: RedisAddress,
    pool_class: type[redis.ConnectionPool] = redis.ConnectionPool,
    **pool_options: Any,
) -> redis.Redis:
    """Create a client that connects on first use."""
    default_options = get_tls_options(address) | {
        "db": address.db,
        "username": address.username,
        "password": address.password,
        "protocol": 2,
        "driver_info": None,  # No ACL that Redis 7.0 accepts can allow CLIENT SETINFO.
        "command_packer": CommandPacker(),
        "socket_timeout": SOCKET_TIMEOUT_SECONDS,
        "socket_connect_timeout": SOCKET_TIMEOUT_SECONDS,
    }
    pool_options = default_options | pool_options
    use_tls = address.tls is not None
    if address.master_name:
        sentinel = _SchemeValidatingSentinel(
            address.hosts, sentinel_kwargs=get_sentinel_options(address)
        )
        sentinel_pool_class = type(pool_class.__name__, (SentinelConnectionPool, pool_class), {})
        pool = sentinel_pool_class(address.master_name, sentinel, ssl=use_tls, **pool_options)
    elif address.socket_path:
        path = str(address.socket_path)
        pool = pool_class(connection_class=UnixSocketConnection, path=path, **pool_options)
    else:
        host, port = address.hosts[0]
        pool_options["connection_class"] = SecurePrimaryConnection if use_tls else PrimaryConnection
        pool = pool_class(host=host, port=port, **pool_options | get_cluster_options(address))
    return redis.Redis(connection_pool=pool)


def create_pooled_client(settings: Settings, *, use_gevent: bool) -> redis.Redis:
    """Create the client that a process's tasks share. `use_gevent` means they run on greenlets."""
    pool_options: dict[str, Any] = {"max_connections": settings.redis_pool_max_connections}
    if not settings.redis_pool_block:
        return create_client(settings.redis_url, **pool_options)
    pool_options["timeout"] = settings.redis_pool_timeout
    if use_gevent and settings.redis_pool_gevent_queue:  # gevent's queue is not thread-safe.
        from gevent.queue import LifoQueue

        pool_options["queue_class"] = LifoQueue
    return create_client(settings.redis_url, redis.BlockingConnectionPool, **pool_options)
