"""Celery's own configuration: a class for each profile that `GRAPH_ENV` can name."""

from typing import ClassVar

from kombu import Exchange, Queue

from exporter.ledger.keys import (
    FETCH_QUEUE,
    FORWARD_QUEUE,
    MAP_QUEUE,
    SCHEDULE_NAME,
    STORE_QUEUE,
    TASK_QUEUES,
)
from exporter.settings.declarations import PROFILE_REDIS_URLS

PRIORITY_SEPARATOR = "\x06\x16"
"""Joins a queue and a priority into a list's key. A change would strand the queued messages."""


class CeleryConfigBase:
    timezone = "UTC"
    enable_utc = True

    accept_content = ("json",)
    task_ignore_result = True
    result_expires = None
    result_backend_thread_safe = True  # Otherwise Celery creates a disabled backend per greenlet.
    task_acks_late = True
    task_queues = tuple(Queue(name, Exchange(name), routing_key=name) for name in TASK_QUEUES)
    task_default_queue = MAP_QUEUE
    task_routes: ClassVar = {
        "graph.map_streams": {"queue": MAP_QUEUE},
        "graph.fetch_stream": {"queue": FETCH_QUEUE},
        "graph.store_records": {"queue": STORE_QUEUE},
        "graph.forward_records": {"queue": FORWARD_QUEUE},
    }

    # The ledger recovers a failed publish. kombu's retry can reuse a channel that it has closed.
    task_publish_retry = False
    broker_connection_retry_on_startup = True
    broker_channel_error_retry = True
    broker_transport_options: ClassVar = {
        # The ledger recovers lost messages. kombu's ack emulation would cost two more round
        # trips per task, and can crash the worker when the connection fails.
        "ack_emulation": False,
        "sep": PRIORITY_SEPARATOR,
        "max_connections": 1000,
        "max_retries": 0,
        "socket_timeout": 5,
        "socket_connect_timeout": 5,
        "health_check_interval": 5,  # Seconds until a worker detects an unresponsive server.
    }

    worker_consumer = "exporter.celery.consumer:ReconnectingConsumer"
    worker_prefetch_multiplier = 4  # With 1, a full gevent worker stalls for 2 s between batches.
    worker_enable_prefetch_count_reduction = False
    worker_disable_rate_limits = True

    beat_scheduler = "exporter.celery.scheduler:ReconnectingScheduler"
    beat_max_loop_interval = 2
    redbeat_key_prefix = SCHEDULE_NAME
    redbeat_lock_timeout = 10
    redbeat_redis_options: ClassVar[dict[str, object]] = {}


class CeleryConfigDev(CeleryConfigBase):
    broker_url = redbeat_redis_url = PROFILE_REDIS_URLS["development"]


class CeleryConfigProd(CeleryConfigBase):
    broker_url = redbeat_redis_url = PROFILE_REDIS_URLS["production"]


class CeleryConfigTest(CeleryConfigBase):
    broker_url = redbeat_redis_url = PROFILE_REDIS_URLS["testing"]
    task_always_eager = True
    task_eager_propagates = True


PROFILES = {
    "development": CeleryConfigDev,
    "production": CeleryConfigProd,
    "testing": CeleryConfigTest,
}
