"""The channel queue. Pub/Sub stores nothing, so it publishes only while subscribers keep up."""

import threading

from exporter.ledger.models import AppendResult, Lease, StagedPage
from exporter.queues.base import QueueNotReadableError, RecordQueue
from exporter.queues.subscribers import inspect_subscribers

SLOW_REASON = "waits for a slow subscriber"
ABSENT_REASON = "has no subscriber"

# Only the reply of PUBLISH counts both the subscribers by name and those by pattern.
DELIVERY_LUA = """
local function deliver_records(key, records)
  if redis.call('PUBLISH', key, records[1]) == 0 then return false end
  for index = 2, #records do redis.call('PUBLISH', key, records[index]) end
  return true
end
"""
# In a cluster, that reply omits the subscribers on other nodes, which do receive the message.
CLUSTER_DELIVERY_LUA = """
local function deliver_records(key, records)
  for _, record in ipairs(records) do redis.call('PUBLISH', key, record) end
  return true
end
"""

_batch_lock = threading.Lock()
"""Keeps this process from publishing between the buffer check of a batch and its append."""


class ChannelQueue(RecordQueue):
    def append_page(self, lease: Lease | None, staged_page: StagedPage) -> AppendResult:
        result = AppendResult.APPENDED
        for number in staged_page.batch_numbers:
            with _batch_lock:
                batch = staged_page.select_batches(number, number)
                result = max(result, self._append_batch(lease, batch))
            if result == AppendResult.BLOCKED:
                break
        return result

    def read_newest(self, count: int) -> list[bytes]:
        raise QueueNotReadableError(
            f"{self.config.key} is a channel, which keeps nothing; subscribing would count as "
            "consuming, so records would be lost while there is no other subscriber"
        )

    def _append_batch(self, lease: Lease | None, batch: StagedPage) -> AppendResult:
        subscribers = inspect_subscribers(self.page_store.scripts.redis, self.config.key)
        if subscribers.is_any_slow or subscribers.cluster_count == 0:
            # BLOCKED makes the store task retry, so it must end when the lease does.
            if (
                records := self.page_store.read_new_records(lease, batch, batch.first_batch)
            ) is None:
                return AppendResult.LOST
            if records or subscribers.is_any_slow:
                is_slow = subscribers.is_any_slow
                self._report_blocked(batch, SLOW_REASON if is_slow else ABSENT_REASON)
                return AppendResult.BLOCKED
        delivery_lua = CLUSTER_DELIVERY_LUA if subscribers.cluster_count else DELIVERY_LUA
        result = self.page_store.append_batches(lease, batch, self.config, delivery_lua)
        if result == AppendResult.BLOCKED:
            self._report_blocked(batch, ABSENT_REASON)
        return result

    def _report_blocked(self, batch: StagedPage, reason: str) -> None:
        self.page_store.report_blocked(batch.feed_id, f"{self.describe_destination()} {reason}")
