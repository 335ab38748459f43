"""The `RecordQueue` interface: where a feed's records go."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from exporter.ledger.models import AppendResult, Lease, QueueConfig, StagedPage
from exporter.ledger.page_store import PageStore


class QueueNotReadableError(Exception):
    """The queue keeps no records that could be shown. The message says why."""


class RecordQueue(ABC):
    redis_type: ClassVar[str | None] = None
    """The reply of TYPE for the queue's key. None if the queue stores nothing in Redis."""
    length_command: ClassVar[str | None] = None
    """The command that counts unconsumed records, for back-pressure and `consumer_timeout`."""

    def __init__(self, config: QueueConfig, page_store: PageStore) -> None:
        self.config = config
        self.page_store = page_store

    @abstractmethod
    def append_page(self, lease: Lease | None, staged_page: StagedPage) -> AppendResult:
        """Append the page's records that have no digest in the ledger, and store their digests.

        Without a `lease` (a direct call), every record is appended. Calling it again for the same
        page appends only the batches that are left.
        """

    def read_newest(self, count: int) -> list[bytes]:
        """Return the last `count` records in order of arrival, without consuming them."""
        raise QueueNotReadableError(f"{self.describe_destination()} keeps no records to show")

    def describe_destination(self) -> str:
        return f"the {self.config.type} {self.config.key}"

    @classmethod  # noqa: B027  Optional.
    def trim_queues(cls, queues: Sequence[RecordQueue]) -> None:
        """Delete consumed records from these queues of this type. Workers call it periodically."""
