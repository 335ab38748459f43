"""Inspects the subscribers of a channel, on one server or on every node of a cluster."""

from contextlib import suppress
from typing import NamedTuple

import redis

from exporter.redis.connection import find_topology
from exporter.redis.errors import CONNECTION_ERRORS

MAX_OUTPUT_BUFFER_BYTES = 2_000_000
"""By default Redis disconnects a subscriber at 32 MB of unsent output, or at 8 MB for a minute."""


class Subscribers(NamedTuple):
    is_any_slow: bool
    cluster_count: int | None = None
    """The subscribers by name on all reachable nodes. None if the server is no cluster."""


def inspect_subscribers(client: redis.Redis, channel: str) -> Subscribers:
    topology = find_topology(client)
    if not (node_clients := topology.list_node_clients() if topology else []):
        return Subscribers(_has_slow_subscriber(client))
    is_any_slow, cluster_count = False, 0
    for node_client in node_clients:
        with suppress(*CONNECTION_ERRORS):
            [(_, node_count)] = node_client.pubsub_numsub(channel)
            is_any_slow |= bool(node_count) and _has_slow_subscriber(node_client)
            cluster_count += node_count
    return Subscribers(is_any_slow, cluster_count)


def _has_slow_subscriber(client: redis.Redis) -> bool:
    """Check every subscriber, because CLIENT LIST does not name a client's channels."""
    try:
        subscribers = client.client_list("pubsub")
    except redis.ResponseError:  # Some managed servers disable the command.
        return False
    return any(int(subscriber["omem"]) > MAX_OUTPUT_BUFFER_BYTES for subscriber in subscribers)
