"""The list queue."""

from typing import Any

from exporter.ledger.models import AppendResult, Lease, StagedPage
from exporter.queues.base import RecordQueue

DELIVERY_LUA = """
local function deliver_records(key, records)
  call_in_chunks('RPUSH', key, records)
  return true
end
"""


class ListQueue(RecordQueue):
    redis_type = "list"
    length_command = "LLEN"

    def append_page(self, lease: Lease | None, staged_page: StagedPage) -> AppendResult:
        return self.page_store.append_batches(lease, staged_page, self.config, DELIVERY_LUA)

    def read_newest(self, count: int) -> list[bytes]:
        records: Any = self.page_store.scripts.redis.lrange(self.config.key, -count, -1)
        return list(records)
