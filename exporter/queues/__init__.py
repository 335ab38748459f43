"""Record queues: a Redis list, stream or channel, or the log."""

from exporter.ledger.models import QueueConfig
from exporter.ledger.page_store import PageStore
from exporter.queues.base import RecordQueue
from exporter.queues.channel import ChannelQueue
from exporter.queues.discard import DiscardQueue
from exporter.queues.list import ListQueue
from exporter.queues.log import LogQueue
from exporter.queues.stream import StreamQueue

QUEUE_TYPES: dict[str, type[RecordQueue]] = {
    "list": ListQueue,
    "stream": StreamQueue,
    "channel": ChannelQueue,
    "log": LogQueue,
    "discard": DiscardQueue,
}


def create_queue(config: QueueConfig, page_store: PageStore) -> RecordQueue:
    return QUEUE_TYPES[config.type](config, page_store)
