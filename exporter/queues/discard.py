"""The queue of `report --verify`: the ledger counts the records, and nothing receives them."""

from exporter.ledger.models import AppendResult, Lease, StagedPage
from exporter.ledger.page_store import MARK_ONLY_LUA
from exporter.queues.base import RecordQueue


class DiscardQueue(RecordQueue):
    def append_page(self, lease: Lease | None, staged_page: StagedPage) -> AppendResult:
        return self.page_store.append_batches(lease, staged_page, self.config, MARK_ONLY_LUA)

    def describe_destination(self) -> str:
        return "a verification"
