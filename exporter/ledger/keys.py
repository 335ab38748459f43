"""`KeySpace` spells every Redis key. lua/shared/ describes the values."""

import re

from exporter.settings.key_prefix import find_hash_tag

TASK_QUEUES = ("graph.map", "graph.fetch", "graph.store", "graph.forward")
"""Celery queue names. `KeySpace.get_queue_key` returns the key of each one's list."""
MAP_QUEUE, FETCH_QUEUE, STORE_QUEUE, FORWARD_QUEUE = TASK_QUEUES
LEDGER_NAME = "graph_ledger"
SCHEDULE_NAME = "ms_graph_exporter"


class KeySpace:
    def __init__(self, key_prefix: str | None) -> None:
        """`key_prefix` is the setting, whose parser admits no quote and no glob character."""
        self.key_prefix = key_prefix or ""
        self._ledger_prefix = f"{self.key_prefix}{LEDGER_NAME}:"
        self.schedule_prefix = self.key_prefix + SCHEDULE_NAME
        """RedBeat's `redbeat_key_prefix`."""
        self.guard_keys = [self.get_global_key("absent")] if find_hash_tag(key_prefix) else []
        """Ends the KEYS of every script, and never exists.

        A proxy routes a script by its keys. A cluster node that is migrating the slot refuses a
        script with an absent key before it runs. Without one, the script would fail at its first
        absent undeclared key, and keep its earlier writes.
        """

    def get_global_key(self, *parts: str) -> str:
        """Return a ledger key that belongs to no single feed."""
        return self._ledger_prefix + ":".join(parts)

    def get_feed_key(self, feed_id: str, *parts: str) -> str:
        """Return the key of a feed's state or, with `parts`, one of its other keys."""
        return self.get_global_key("feed", feed_id, *parts)

    def get_queue_key(self, queue_name: str) -> str:
        """Return the key or channel of a task queue, or of the record queue of a `queue_key`."""
        return self.key_prefix + queue_name

    def get_queue_name(self, key: str) -> str:
        """The inverse of `get_queue_key`."""
        return key.removeprefix(self.key_prefix)

    def get_beat_lock_key(self) -> str:
        return f"{self.schedule_prefix}:lock"

    def build_lua_preamble(self) -> str:
        """Return the Lua equivalents of the methods above. KEYS[1] is a feed's state key."""
        return (
            f"local function get_global_key(name) return '{self._ledger_prefix}' .. name end "
            "local function get_feed_key(name) return KEYS[1] .. ':' .. name end "
            "local function select_feed(id) KEYS[1] = get_global_key('feed:' .. id) end"
        )


def is_reserved_name(queue_name: str) -> bool:
    """Return whether the ledger, the broker or the schedule uses the key of `queue_name`."""
    pattern = rf"{LEDGER_NAME}\b|_kombu\.|{SCHEDULE_NAME}:(lock|schedule|statics)$"
    return queue_name in TASK_QUEUES or bool(re.match(pattern, queue_name))
