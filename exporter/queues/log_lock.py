"""The lock that keeps two tasks from both logging a record before either has stored its digest.

Two pages can hold the same record, for example where the queries of adjacent slices overlap.
"""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from exporter.ledger.models import Lease
from exporter.ledger.scripts import ScriptRunner
from exporter.queues.lua_source import read_lua

ACQUIRE_TIMEOUT_SECONDS = 1
POLL_SECONDS = 0.01
LOCK_LUA = read_lua("set_log_lock")

_instance_id = secrets.token_hex(8)
_thread_locks: dict[str, threading.Lock] = {}
"""By feed id. The lock in Redis excludes only other processes."""


@contextmanager
def lock_feed_log(scripts: ScriptRunner, lease: Lease) -> Iterator[bool]:
    """Yield whether the lock was acquired in time. It expires with the lease of a killed owner."""
    script = scripts.redis.register_script(LOCK_LUA)
    keys = [scripts.keys.get_feed_key(lease.feed_id, "log_lock")]
    owner_id = f"{_instance_id}:{os.getpid()}"
    deadline = time.monotonic() + ACQUIRE_TIMEOUT_SECONDS
    with _thread_locks.setdefault(lease.feed_id, threading.Lock()):
        while not script(keys, [owner_id, lease.lease_seconds]):
            if time.monotonic() > deadline:
                yield False
                return
            time.sleep(POLL_SECONDS)
        try:
            yield True
        finally:
            script(keys, [owner_id, 0])
