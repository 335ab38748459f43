"""Runs a process's forwarders, each in its own thread or greenlet.

A destination can take minutes to reply. A task that waited for it would hold a slot of the pool,
and a few such tasks would stop every fetch and every other output of a prefork worker.
"""

import threading
import time
from contextlib import suppress

from exporter.ledger.models import QueueConfig
from exporter.ledger.page_store import PageStore
from exporter.ledger.subscription_models import SubscriptionClaim
from exporter.ledger.subscriptions import SubscriptionClient
from exporter.pipeline.forward import STOP_TIMEOUT_SECONDS, TIME_SLICE_SECONDS, StreamForwarder
from exporter.pipeline.lease_renewal import LeaseLostError
from exporter.pipeline.output_selection import resolve_outputs
from exporter.pipeline.output_sender import OutputSender
from exporter.pipeline.pool_retry import call_with_pool_retry
from exporter.pipeline.runtime import Runtime
from exporter.queues import create_queue
from exporter.redis.error_log import log_error
from exporter.settings import Settings

MAX_FORWARDERS_PER_OUTPUT = 32
MAX_LEASE_SECONDS = 15
"""A dead worker delays a stream by this long, or by a shorter `lease`."""


class _SenderSet:
    """The senders of one version of the settings. Each is created on first use."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.configs = {config.name: config for config in resolve_outputs(settings)}
        self.reload_event = threading.Event()
        self._senders: dict[str, OutputSender] = {}

    def find_sender(self, output_name: str) -> OutputSender | None:
        if output_name in self.configs and output_name not in self._senders:
            sender = OutputSender(self.configs[output_name], self.settings, self.reload_event)
            self._senders.setdefault(output_name, sender)
        return self._senders.get(output_name)


class ForwarderPool:
    def __init__(self, runtime: Runtime) -> None:
        self._page_store = runtime.page_store
        self._client = SubscriptionClient(runtime.scripts)
        self._senders = _SenderSet(runtime.settings)
        self._threads: dict[str, set[threading.Thread]] = {}
        self._stop_event = threading.Event()

    def apply_settings(self, settings: Settings) -> None:
        """Running forwarders end once their batches in flight have a reply."""
        outdated, self._senders = self._senders, _SenderSet(settings)
        outdated.reload_event.set()

    def has_output(self, output_name: str) -> bool:
        return output_name in self._senders.configs and not self._stop_event.is_set()

    def start_forwarder(self, output_name: str) -> None:
        """Claim the output's stream that has been due longest, unless too many are running."""
        threads = self._threads.setdefault(output_name, set())
        if len(threads) >= MAX_FORWARDERS_PER_OUTPUT:
            return
        sender = self._senders.find_sender(output_name)
        if sender and (claim := self._claim_stream(output_name, is_message=True)):
            thread = threading.Thread(target=self._run_forwarder, args=(sender, claim), daemon=True)
            threads.add(thread)
            thread.start()

    def stop_forwarders(self) -> None:
        """Wait briefly for the batches in flight, so that their replies are saved."""
        self._stop_event.set()
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS + 1
        while any(self._threads.copy().values()) and time.monotonic() < deadline:
            time.sleep(0.02)

    def _claim_stream(self, output_name: str, *, is_message: bool) -> SubscriptionClaim | None:
        if self._stop_event.is_set():
            return None
        lease_seconds = min(self._senders.settings.lease, MAX_LEASE_SECONDS)
        return call_with_pool_retry(
            self._client.claim_subscription, output_name, lease_seconds, is_message=is_message
        )

    def _run_forwarder(self, sender: OutputSender, first_claim: SubscriptionClaim) -> None:
        """Go on with other due streams for one time slice, which saves their messages."""
        output_name, deadline = first_claim.lease.output_name, time.monotonic() + TIME_SLICE_SECONDS
        claim: SubscriptionClaim | None = first_claim
        try:
            while claim:
                with suppress(LeaseLostError):
                    StreamForwarder(self._client, sender, claim, self._stop_event).forward_stream()
                _trim_stream(claim.lease.stream_key, self._page_store)
                if time.monotonic() > deadline or sender.is_outdated:
                    return
                claim = self._claim_stream(output_name, is_message=False)
        except Exception as error:
            log_error(error)  # The lease expires.
        finally:
            self._threads[output_name].discard(threading.current_thread())


def _trim_stream(key: str, page_store: PageStore) -> None:
    """A full stream resumes its feed sooner than after the workers' periodic trim."""
    queue = create_queue(QueueConfig(type="stream", key=key), page_store)
    call_with_pool_retry(queue.trim_queues, [queue])
