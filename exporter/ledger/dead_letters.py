"""An operator's access to the records that outputs have rejected."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from exporter.ledger.models import FeedConfig
from exporter.ledger.scripts import ScriptRunner


class DeadLetterQueue(NamedTuple):
    """The dead letters of one feed and output."""

    feed: FeedConfig
    output_name: str
    record_count: int


class StoredDeadLetter(NamedTuple):
    queue: DeadLetterQueue
    rejected_at: int
    record_key: str
    reason: str
    body: bytes


class DeadLetterAdmin:
    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts

    def list_dead_letters(
        self, queues: Sequence[DeadLetterQueue], offset: int, limit: int
    ) -> list[StoredDeadLetter]:
        """Return one page of the queues' concatenation, each queue oldest first."""
        page: list[StoredDeadLetter] = []
        for queue in queues:
            if offset < queue.record_count and len(page) < limit:
                key = self._scripts.keys.get_feed_key(
                    queue.feed.id, "dead_letters", queue.output_name
                )
                entries: Any = self._scripts.redis.xrange(key, count=offset + limit - len(page))
                page += [_decode_entry(queue, *entry) for entry in entries[offset:]]
            offset = max(0, offset - queue.record_count)
        return page

    def retry_dead_letters(self, queue: DeadLetterQueue) -> int:
        """Return how many are sent again, which is 0 if the output no longer has the feed."""
        return self._run_script("retry_dead_letters", queue)

    def purge_dead_letters(self, queue: DeadLetterQueue) -> int:
        """Delete the oldest `queue.record_count`, and return how many existed."""
        return self._run_script("purge_dead_letters", queue, queue.record_count)

    def _run_script(self, name: str, queue: DeadLetterQueue, *arguments: int) -> int:
        keys = [queue.feed.queue.key]
        return int(
            self._scripts.run_script(name, keys, queue.feed.id, queue.output_name, *arguments)
        )


def _decode_entry(
    queue: DeadLetterQueue, entry_id: bytes, fields: dict[bytes, bytes]
) -> StoredDeadLetter:
    return StoredDeadLetter(
        queue,
        int(entry_id.partition(b"-")[0]) // 1000,
        fields[b"record_key"].decode(errors="replace"),
        fields[b"reason"].decode(errors="replace"),
        fields[b"body"],
    )
