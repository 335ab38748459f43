"""The loop that sends a `forward_records` message when a stream has a batch for an output."""

import threading
import time

from celery import Celery

from exporter.ledger.subscriptions import SubscriptionClient
from exporter.pipeline.forwarders import ForwarderPool
from exporter.pipeline.runtime import Runtime
from exporter.redis.error_log import log_error

MIN_SLEEP_SECONDS = 0.02
MAX_SLEEP_SECONDS = 0.1
"""Also bounds the delay after an append fills a batch."""
ERROR_SLEEP_SECONDS = IDLE_SLEEP_SECONDS = 1


class ForwardLoop:
    def __init__(self, app: Celery, runtime: Runtime, forwarders: ForwarderPool) -> None:
        self._app = app
        self._client = SubscriptionClient(runtime.scripts)
        self._forwarders = forwarders
        self._is_stopping = False
        self.apply_runtime(runtime)

    def apply_runtime(self, runtime: Runtime) -> None:
        self._output_names = [output.name for output in runtime.settings.outputs or ()]

    def start_loop(self) -> None:
        threading.Thread(target=self._run_loop, name="forward", daemon=True).start()

    def stop_loop(self) -> None:
        self._is_stopping = True

    def _run_loop(self) -> None:
        while not self._is_stopping:
            if not self._output_names:  # Until a reload adds one.
                time.sleep(IDLE_SLEEP_SECONDS)
                continue
            try:
                output_names, seconds = self._client.dispatch_outputs(self._output_names)
                for output_name in output_names:
                    self._start_task(output_name)
                time.sleep(min(max(seconds, MIN_SLEEP_SECONDS), MAX_SLEEP_SECONDS))
            except Exception as error:
                log_error(error)
                time.sleep(ERROR_SLEEP_SECONDS)

    def _start_task(self, output_name: str) -> None:
        """At `maxmemory` the broker refuses messages, and only forwarding frees memory."""
        try:
            self._app.tasks["graph.forward_records"].apply_async((output_name,))
        except Exception as error:
            log_error(error)
            self._forwarders.start_forwarder(output_name)
