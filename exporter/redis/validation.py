"""Checks that a Redis server can store the ledger."""

from collections.abc import Sequence
from typing import Any

import redis

from exporter.redis.errors import MISSING_HASH_TAG_MESSAGE, describe_redis_error, is_write_refused
from exporter.settings.redis_address import RedisAddress

WRITE_PROBE_SCRIPT = "#!lua\nreturn 1"
"""Redis treats a script with a shebang and without the no-writes flag as a write command."""


class UnsupportedRedisError(Exception):
    """The server's version or configuration is unsupported. The message names the remedy."""


def get_server_info(client: redis.Redis) -> dict[str, Any]:
    """Return the fields of INFO, or an empty mapping if the server does not allow the command."""
    try:
        return client.info()
    except redis.ResponseError:
        return {}


def validate_server(info: dict[str, Any], address: RedisAddress) -> None:
    """Raise `UnsupportedRedisError` unless the server that returned `info` is supported."""
    version = str(info.get("redis_version", "7"))
    if int(version.split(".")[0]) < 7:
        raise UnsupportedRedisError(
            f"Redis {version} is too old for the ledger; use Redis 7.0 or later"
        )
    if info.get("cluster_enabled") and not address.hash_tag:
        raise UnsupportedRedisError(MISSING_HASH_TAG_MESSAGE)
    if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
        raise UnsupportedRedisError(
            f"Redis has maxmemory-policy {policy}, which can evict the ledger; "
            "set maxmemory-policy to noeviction"
        )


def get_persistence_warning(info: dict[str, Any]) -> str | None:
    """Return a warning if `info` shows that the append-only file is disabled."""
    if info.get("aof_enabled", True):
        return None
    return (
        "Redis has no append-only file, so a crash loses the unconsumed records and the ledger "
        "changes since the last snapshot, if any; set appendonly yes"
    )


def probe_writes(client: redis.Redis, keys: Sequence[str]) -> str | None:
    """Return why Redis refuses a script that writes to `keys`, or None. Nothing is written.

    Other errors, such as a failed connection, are raised.
    """
    try:
        client.register_script(WRITE_PROBE_SCRIPT)(keys)
    except redis.RedisError as error:
        if not is_write_refused(error):
            raise
        return describe_redis_error(error)
    return None
