"""Checks that a Redis server can store the ledger and the record queues."""

import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import redis

from exporter.cli.checks.finding import Finding
from exporter.cli.ledger_session import add_redis_address
from exporter.cli.rendering.text import format_count, format_names
from exporter.ledger.models import QueueConfig
from exporter.ledger.scripts import ScriptRunner
from exporter.monitoring.models import DeploymentStatus
from exporter.monitoring.status import read_status
from exporter.redis.connection import find_topology
from exporter.redis.embedded_server import EmbeddedServerError, find_server_program
from exporter.redis.errors import describe_redis_error, describe_wrong_type, is_server_stopped
from exporter.redis.validation import (
    UnsupportedRedisError,
    get_persistence_warning,
    get_server_info,
    validate_server,
)
from exporter.settings import Settings
from exporter.settings.redis_address import RedisAddress


def check_redis(
    scripts: ScriptRunner, settings: Settings, queues: Sequence[QueueConfig]
) -> Generator[Finding, None, DeploymentStatus | None]:
    """Return the status, or None if the ledger cannot be read."""
    try:
        info = get_server_info(scripts.redis)
        yield from _check_server(info, settings.redis_url)
        if info.get("cluster_enabled") and not settings.redis_url.hash_tag:
            return None  # Every further check would fail for the reason just reported.
        yield from _check_cluster(scripts.redis)
        status = read_status(scripts)
        if status.deployment.redis_error:
            yield Finding("failed", "Redis writes", status.deployment.redis_error)
        yield from _check_queue_types(scripts.redis, queues)
    except redis.RedisError as error:
        if settings.state_dir and is_server_stopped(error):
            yield _check_embedded_server(settings.state_dir)
        else:
            message = add_redis_address(describe_redis_error(error), settings)
            yield Finding("failed", "Redis", message)
        return None
    return status


def _check_embedded_server(state_directory: Path) -> Finding:
    """Check that `run` could start it."""
    try:
        program = find_server_program()
    except EmbeddedServerError as error:
        return Finding("failed", "Redis", str(error))
    directory = next(filter(os.path.lexists, (state_directory, *state_directory.parents)))
    if not (directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)):
        detail = f"{directory} is not a writable directory; change state_dir"
        return Finding("failed", "Redis", detail)
    return Finding("ok", "Redis", f"`run` will start {program} in {state_directory}")


def _check_server(info: dict[str, Any], address: RedisAddress) -> Iterator[Finding]:
    if not info:
        remedy = "verify that it has version 7.0 or later, appendonly yes and noeviction"
        yield Finding("warning", "Redis", f"{address} does not allow INFO; {remedy}")
        return
    is_supported = True
    try:
        validate_server(info, address)
    except UnsupportedRedisError as error:
        is_supported = False
        yield Finding("failed", "Redis", str(error))
    if info.get("role") == "slave" and not info.get("cluster_enabled"):
        yield Finding("failed", "Redis", f"{address} is a replica; set redis_url to its primary")
    elif is_supported:
        version = f"version {info.get('redis_version')}"
        if "valkey_version" in info:  # Its `redis_version` is constant.
            version = f"Valkey {info['valkey_version']}"
        yield Finding("ok", "Redis", f"{version} at {address}")

    policy = info.get("maxmemory_policy", "noeviction")
    if policy == "noeviction":
        yield Finding("ok", "Redis eviction", "noeviction")
    elif is_supported:
        risk = "may evict staged pages, which then have to be read again"
        yield Finding("warning", "Redis eviction", f"{policy} {risk}; set noeviction")

    if warning := get_persistence_warning(info):
        yield Finding("warning", "Redis persistence", warning)
    elif "aof_enabled" in info:
        yield Finding("ok", "Redis persistence", "append-only file")


def _check_cluster(client: redis.Redis) -> Iterator[Finding]:
    """A failover or a migration can make any node the primary, so each must be reachable."""
    if not (topology := find_topology(client)) or not (clients := topology.list_node_clients()):
        return
    host, port = topology.find_primary()
    detail = f"{host}:{port} is the primary for key_prefix, of {format_count(len(clients), 'node')}"
    yield Finding("ok", "Redis cluster", detail)
    for node_client in clients:
        try:
            node_client.ping()
        except redis.RedisError as error:
            node = "{host}:{port}".format_map(node_client.get_connection_kwargs())
            yield Finding("warning", "Redis cluster", f"node {node}: {describe_redis_error(error)}")


def _check_queue_types(client: redis.Redis, queues: Sequence[QueueConfig]) -> Iterator[Finding]:
    stored_queues = {queue.key: queue for queue in queues if queue.redis_type}
    pipeline = client.pipeline(transaction=False)
    for key in stored_queues:
        pipeline.type(key)
    errors = [
        describe_wrong_type(queue.key, actual_type.decode(), queue.type)
        for queue, actual_type in zip(stored_queues.values(), pipeline.execute(), strict=True)
        if actual_type.decode() not in {"none", queue.redis_type}
    ]
    for error in errors:
        yield Finding("failed", "Redis keys", error)
    if stored_queues and not errors:
        detail = f"{format_names(stored_queues)} can take records as a {queues[0].type}"
        yield Finding("ok", "Redis keys", detail)
