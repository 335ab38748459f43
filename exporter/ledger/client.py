"""Workers' changes to leases. Each method runs one script, whose header gives the details."""

import secrets
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec

from exporter.ledger.models import Claim, Failure, Lease, RequestDenial
from exporter.ledger.scripts import Argument, ScriptRunner
from exporter.time_range import TimeRange

_decode_lease = msgspec.json.Decoder(Lease).decode


class LedgerClient:
    def __init__(self, scripts: ScriptRunner, worker_id: str, config_id: str) -> None:
        """`config_id` identifies the feed settings of the worker `worker_id`."""
        self._scripts = scripts
        self._worker_id = worker_id
        self._config_id = config_id

    def dispatch_slices(self, *, check_blocked: bool = False) -> tuple[list[Claim], float]:
        """Return the claims that can start now, and the seconds until another call may find any.

        With `check_blocked`, feeds whose queue was full are resumed if it has room.
        """
        arguments = self._worker_id, self._config_id, secrets.token_hex(8), int(check_blocked)
        wait_ms, replies = self._scripts.run_script("dispatch_slices", [], *arguments)
        return [_decode_claim(*reply) for reply in replies], wait_ms / 1000

    def claim_slice(self, feed_id: str) -> Claim | None:
        """Claim a feed's most urgent work, whatever the quota and the workers' slots.

        A client that may write at `maxmemory` claims only last re-reads, which free memory.
        """
        arguments = self._worker_id, secrets.token_hex(8), int(self._scripts.allow_oom)
        replies, _ = self._scripts.run_isolated(
            "claim_slice", {feed_id: arguments}, repair_on_error=True
        )
        return _decode_claim(*reply) if (reply := replies.get(feed_id)) else None

    def start_request(
        self, lease: Lease, page_count: int, *, can_suspend: bool
    ) -> float | RequestDenial:
        """Return the seconds after which the next request must be sent, or why it must not."""
        reply = self._run_on_lease(
            "start_request", lease, self._worker_id, page_count, int(can_suspend)
        )
        return reply / 1000 if isinstance(reply, int) else RequestDenial(reply.decode())

    def renew_lease(self, lease: Lease, page_count: int) -> bool:
        """Return False if the lease is gone."""
        return bool(self._run_on_lease("renew_lease", lease, self._worker_id, page_count))

    def suspend_fetch(
        self, lease: Lease, page_count: int, progress: str, delay_seconds: float = 0
    ) -> None:
        delay_ms = round(delay_seconds * 1000)
        self._run_on_lease("suspend_fetch", lease, self._worker_id, page_count, progress, delay_ms)

    def ack_slice(self, lease: Lease) -> bool:
        """Return False if the lease is gone, or a page is still to be fetched or appended."""
        return bool(self._run_on_lease("ack_slice", lease))

    def nack_slice(self, lease: Lease, failure: Failure) -> bool:
        """Return whether the error differs from the feed's last one."""
        pause_ms = round(failure.pause_seconds * 1000)
        return bool(
            self._run_on_lease("nack_slice", lease, failure.message, failure.scope, pause_ms)
        )

    def split_slice(
        self, lease: Lease, parts: Sequence[TimeRange], split_count: int, slice_seconds: int | None
    ) -> None:
        encoded_parts = msgspec.json.encode(parts)
        self._run_on_lease("split_slice", lease, encoded_parts, split_count, slice_seconds)

    def set_retention_start(self, lease: Lease, retention_start: int) -> None:
        self._run_on_lease("set_retention_start", lease, retention_start)

    def _run_on_lease(self, name: str, lease: Lease, *arguments: Argument) -> Any:
        return self._scripts.run_on_feed(name, lease.feed_id, lease.start, lease.token, *arguments)

    def count_request(self, feed_id: str, status_code: int | None, *, is_throttled: bool) -> None:
        """`status_code` is None for a request that got no response."""
        self._scripts.run_on_feed(
            "count_request", feed_id, status_code or "error", int(is_throttled)
        )

    def release_worker_leases(self, tokens: Collection[str]) -> int:
        """Release this worker's leases and those with `tokens`, and refuse it new ones."""
        arguments = self._worker_id, msgspec.json.encode(dict.fromkeys(tokens, 1))
        counts, _ = self._scripts.run_isolated(
            "release_worker_leases", dict.fromkeys(self._scripts.list_feed_ids(), arguments)
        )
        return sum(counts.values())

    def send_heartbeat(self, roles: Iterable[str], ttl_seconds: int, slot_count: int = 0) -> None:
        """`roles` are task queue names or "beat". A `ttl_seconds` of 0 removes the worker.

        `slot_count` is the number of fetch tasks that it runs at a time.
        """
        worker = self._worker_id, self._config_id
        self._scripts.run_script(
            "send_heartbeat", [], *worker, ttl_seconds * 1000, slot_count, *roles
        )


def _decode_claim(lease: bytes, progress: bytes) -> Claim:
    return Claim(_decode_lease(lease), progress.decode() or None)
