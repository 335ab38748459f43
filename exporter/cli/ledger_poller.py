"""Lets a command that waits for the workers continue through a restart or failover of Redis."""

import time
from collections.abc import Callable

from exporter.cli.rendering.console import print_notice
from exporter.redis.errors import CONNECTION_ERRORS, describe_redis_error, is_access_refused

RETRY_SECONDS = 0.5
MAX_OUTAGE_SECONDS = 60
GRACE_SECONDS = 3
"""How long a blocker is tolerated, as a worker may be starting or restarting."""
RECONNECT_GRACE_SECONDS = 15
"""The same after an outage, during which the workers' heartbeats may have expired."""


class LedgerPoller:
    def __init__(self) -> None:
        self._grace_ends_at = time.monotonic() + GRACE_SECONDS

    def read_with_retry[T](self, read_ledger: Callable[[], T]) -> T:
        """Raises the connection error once it has lasted `MAX_OUTAGE_SECONDS`."""
        deadline = None
        while True:
            try:
                return read_ledger()
            except CONNECTION_ERRORS as error:
                if is_access_refused(error) or (deadline and time.monotonic() > deadline):
                    raise
                if not deadline:
                    deadline = time.monotonic() + MAX_OUTAGE_SECONDS
                    print_notice(
                        f"{describe_redis_error(error)}. Retrying for {MAX_OUTAGE_SECONDS} s."
                    )
            time.sleep(RETRY_SECONDS)
            self._grace_ends_at = time.monotonic() + RECONNECT_GRACE_SECONDS

    def find_lasting_blocker(self, blocker: str | None) -> str | None:
        """Call it at each poll. Return `blocker` once it has outlasted the grace period."""
        now = time.monotonic()
        if not blocker:
            self._grace_ends_at = max(self._grace_ends_at, now + GRACE_SECONDS)
        return blocker if now > self._grace_ends_at else None
