"""The stream queue. An entry stays until one group has received it and none still needs it."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

from xxhash import xxh3_64_hexdigest

from exporter.ledger.models import AppendResult, Lease, StagedPage
from exporter.ledger.scripts import read_script
from exporter.queues.base import RecordQueue
from exporter.queues.lua_source import read_lua
from exporter.redis.errors import describe_redis_error

MAX_TRIM_ROUNDS = 20
"""Bounds one call of `trim_queues`. A round deletes a limited number of entries per stream."""

log = logging.getLogger(__name__)


GROUPS_LUA = read_script("shared/subscriptions") + read_lua("stream_groups")
TRIM_LUA = GROUPS_LUA + read_lua("trim_stream")
DELIVERY_LUA = GROUPS_LUA + read_lua("append_entries")


class StreamQueue(RecordQueue):
    redis_type = "stream"
    length_command = "XLEN"

    def append_page(self, lease: Lease | None, staged_page: StagedPage) -> AppendResult:
        labels = _build_labels(lease) if lease else ()
        return self.page_store.append_batches(
            lease, staged_page, self.config, DELIVERY_LUA, *labels
        )

    def read_newest(self, count: int) -> list[bytes]:
        entries: Any = self.page_store.scripts.redis.xrevrange(self.config.key, count=count)
        return [fields[b"body"] for _, fields in reversed(entries) if b"body" in fields]

    @classmethod
    def trim_queues(cls, queues: Sequence[RecordQueue]) -> None:
        """Run lua/trim_stream.lua on each key. An error on one key does not affect the others."""
        if not queues:
            return
        scripts = queues[0].page_store.scripts
        # Trimming frees memory, so it must run at `maxmemory` too.
        source = f"#!lua flags=allow-oom\n{scripts.keys.build_lua_preamble()}\n{TRIM_LUA}"
        script = scripts.redis.register_script(source)
        keys = sorted({queue.config.key for queue in queues})
        for _ in range(MAX_TRIM_ROUNDS):
            replies = scripts.run_pipelined(script, [([key], ()) for key in keys])
            replies_by_key = dict(zip(keys, replies, strict=True))
            for key, reply in replies_by_key.items():
                if isinstance(reply, Exception):
                    _warn_once(key, describe_redis_error(reply))
            if not (keys := [key for key in keys if replies_by_key[key] == b"more"]):
                return


def _build_labels(lease: Lease) -> tuple[str, ...]:
    """Return the arguments of lua/append_entries.lua."""
    key_prefix = xxh3_64_hexdigest(
        f"{lease.tenant_guid or lease.tenant_id}/{lease.source_name}".encode()
    )
    return lease.tenant_name or lease.tenant_id, lease.tenant_id, lease.source_name, key_prefix


@cache
def _warn_once(key: str, message: str) -> None:
    log.warning("The stream %s cannot be trimmed: %s", key, message)
