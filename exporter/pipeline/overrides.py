"""Applies the settings of a worker that has no tenant to the feeds that it finds in the ledger.

A map or store worker without credentials follows the fetch workers' config, except in the settings
that it was given itself.
"""

from dataclasses import replace as replace_settings

from msgspec.structs import replace

from exporter.ledger.keys import KeySpace
from exporter.ledger.models import FeedConfig, QueueConfig
from exporter.pipeline.feeds import MIN_TIMELAG, build_queue_config
from exporter.settings import Settings


def override_queue(queue: QueueConfig, settings: Settings) -> QueueConfig:
    if queue.key_suffix is None:  # A tenant's own key, or a replay's.
        return queue
    explicit_names = settings.raw_settings.keys()
    queue_name = KeySpace(settings.key_prefix).get_queue_name(queue.key)
    inherited = {
        "queue_key": queue_name.removesuffix(queue.key_suffix),
        "max_queue_length": queue.max_length,
        "consumer_timeout": queue.consumer_timeout,
    }
    if "queue_backend" not in explicit_names or queue.type != "log":  # The log is no `queue_type`.
        inherited["queue_type"] = queue.type
    merged = replace_settings(
        settings,
        **{name: value for name, value in inherited.items() if name not in explicit_names},  # type: ignore[arg-type]
    )
    return build_queue_config(merged, merged.queue_key + queue.key_suffix, queue.key_suffix)


def override_config(config: FeedConfig, settings: Settings) -> FeedConfig:
    timing = {
        "timelag": max(settings.timelag, MIN_TIMELAG),
        "streams": settings.streams,
        "stream_frame": settings.stream_frame,
    }
    return replace(
        config,
        queue=override_queue(config.queue, settings),
        **{name: value for name, value in timing.items() if name in settings.raw_settings},
    )
