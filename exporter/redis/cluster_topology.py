"""Finds the primary that owns a hash tag's slot, and remembers the cluster's other nodes."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis.crc import key_slot
from redis.exceptions import NoPermissionError

from exporter.redis.errors import SlotMigrationError, is_access_refused

type Node = tuple[str, int]

MAX_NODE_LIST_AGE_SECONDS = 5


class ClusterTopology:
    """Threads share it without a lock. A stale value costs one redirection."""

    def __init__(
        self, seeds: Sequence[Node], hash_tag: str, create_client: Callable[[Node], redis.Redis]
    ) -> None:
        self._seeds = seeds
        self._slot = key_slot(hash_tag.encode())
        self._create_client = create_client
        self._clients: dict[Node, redis.Redis] = {}
        self._candidates = list(seeds)
        """The nodes that discovery asks, in this order."""
        self._cluster_nodes: list[Node] = []
        self._other_primaries: set[Node] = set()
        self._validated_primary: Node | None = None
        self._discovered_at = 0.0
        self.primary: Node | None = None
        """None until `find_primary`, and again after a failure of that node."""

    def find_primary(self) -> Node:
        """On a server that is no cluster or hides its shards, that is the server itself."""
        return self.primary or self._discover_primary()

    def list_node_clients(self) -> list[redis.Redis]:
        """Return a client for each primary and replica, or none if the server is no cluster."""
        self.find_primary()
        is_stale = time.monotonic() - self._discovered_at > MAX_NODE_LIST_AGE_SECONDS
        if self._cluster_nodes and is_stale:
            self._discover_primary()
        return [self._get_client(node) for node in self._cluster_nodes]

    def report_failure(self, node: Node) -> None:
        self._move_to_end(node)
        if self.primary == node:
            self.primary = None

    def report_redirection(self, target: Node) -> None:
        self._candidates = list(dict.fromkeys([target, *self._candidates]))
        self.primary = None

    def _discover_primary(self) -> Node:
        errors = []
        for node in self._candidates:
            self._move_to_end(node)  # A node with an outdated view is not asked twice in a row.
            try:
                primary = self._query_node(node)
            except redis.RedisError as error:
                errors.append(error)
                continue
            if primary != self._validated_primary:
                self._validate_no_import()
            self.primary = self._validated_primary = primary
            self._discovered_at = time.monotonic()
            return primary
        raise next(filter(is_access_refused, errors), errors[0])

    def _validate_no_import(self) -> None:
        """Raise `SlotMigrationError` if another primary is importing the slot.

        A replica that was promoted during a migration does not know of it. It would serve its
        part of the keys, and the others would appear lost.
        """
        for node in self._other_primaries:
            node_list = b""
            with suppress(redis.RedisError), self._connect_node(node) as client:
                node_list = client.execute_command("CLUSTER", "NODES")  # type: ignore[no-untyped-call]
            if b"[%d-<-" % self._slot in node_list:
                raise SlotMigrationError

    def _query_node(self, node: Node) -> Node:
        with self._connect_node(node) as client:
            slot_ranges = _read_slot_ranges(client)
        if slot_ranges is None:
            self._cluster_nodes = []
            return node
        primary, primaries, nodes = None, set(), []
        for first_slot, last_slot, *entries in slot_ranges:
            range_nodes = [(resolve_host(host, node[0]), int(port)) for host, port, *_ in entries]
            nodes += range_nodes
            primaries.add(range_nodes[0])
            if first_slot <= self._slot <= last_slot:
                primary = range_nodes[0]
        if not primary:
            raise redis.ConnectionError(f"no node of the cluster serves slot {self._slot}")
        self._cluster_nodes = list(dict.fromkeys(nodes))
        self._other_primaries = primaries - {primary}
        known_nodes = {*self._seeds, *nodes}
        self._candidates = [
            each for each in dict.fromkeys([*self._candidates, *nodes]) if each in known_nodes
        ]
        self._clients = {each: self._clients[each] for each in known_nodes & self._clients.keys()}
        return primary

    def _move_to_end(self, node: Node) -> None:
        self._candidates = sorted(self._candidates, key=lambda each: each == node)

    @contextmanager
    def _connect_node(self, node: Node) -> Iterator[redis.Redis]:
        client = self._get_client(node)
        try:
            yield client
        finally:  # A forked pool process must inherit no connection.
            client.connection_pool.disconnect(inuse_connections=False)

    def _get_client(self, node: Node) -> redis.Redis:
        return self._clients.get(node) or self._clients.setdefault(node, self._create_client(node))


def resolve_host(announced_host: bytes | str | None, sender_host: str) -> str:
    """A node that does not know an endpoint announces none, which means the sender's own host."""
    host = announced_host.decode() if isinstance(announced_host, bytes) else announced_host
    return host if host and host != "?" else sender_host


def _read_slot_ranges(client: redis.Redis) -> list[Any] | None:
    """Return the reply of CLUSTER SLOTS, or None if the server has no such command."""
    client.ping()  # Raises the errors of the login and of SELECT.
    try:
        return list(client.execute_command("CLUSTER", "SLOTS"))  # type: ignore[no-untyped-call]
    except NoPermissionError:
        is_cluster = False
        with suppress(redis.ResponseError):
            is_cluster = bool(client.info("cluster").get("cluster_enabled"))
        if is_cluster:
            raise
    except redis.ResponseError as error:
        if error.status_code not in {"ERR", None}:  # Such as BUSY, which says nothing about it.
            raise
    return None
