from exporter.ledger.models import QueueConfig
from exporter.queues import QUEUE_TYPES, create_queue

QUEUE_KEY = "records"


def build_queue(queue_type, page_store, key=QUEUE_KEY):
    queue_class = QUEUE_TYPES[queue_type]
    config = QueueConfig(
        type=queue_type,
        key=key,
        redis_type=queue_class.redis_type,
        length_command=queue_class.length_command,
    )
    return create_queue(config, page_store)


def stage_records(page_store, bodies, batch_size=200):
    records = [(body, 0, True, b"") for body in bodies]
    return page_store.stage_unleased("tenant/source", records, batch_size)


def append_records(queue, bodies):
    return queue.append_page(None, stage_records(queue.page_store, bodies))
