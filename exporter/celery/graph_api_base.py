"""`GraphApiTask`: the documented Python interface of the three tasks."""

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import redis

from exporter.celery.task_base import PipelineTask
from exporter.pipeline.direct import DecodedRecords, push_records, read_pages
from exporter.pipeline.runtime import Runtime
from exporter.settings import load_settings
from exporter.time_range import TimeRange, parse_timestamp


class GraphApiTask(PipelineTask):
    """The `task_*` and `redis_*` members work on the first feed, outside the ledger."""

    @classmethod
    def config_update(cls, **options: object) -> None:
        """Change settings, and start with empty pools. Names that are no settings are ignored."""
        runtime = PipelineTask._runtime
        cls.set_runtime(Runtime(load_settings(options, runtime.settings if runtime else None)))

    @classmethod
    def config_update_from_file(cls, path: str | Path) -> None:
        cls.config_update(app_config=path)

    @property
    def redis_client(self) -> redis.Redis:
        return self.get_runtime().redis

    @property
    def redis_conn_pool(self) -> redis.ConnectionPool:
        return self.redis_client.connection_pool

    def redis_rm_queue(self) -> bool:
        """Delete the record queue, and return whether it existed."""
        return bool(self.redis_client.delete(self.get_runtime().get_queue(None).config.key))

    def task_get_time_slices(
        self, timestamp: datetime | None = None
    ) -> list[tuple[datetime, datetime]]:
        """Return the first and last second of each slice of a run at `timestamp`, newest first."""
        settings, timestamp = self.get_runtime().settings, timestamp or datetime.now(UTC)
        stop = math.ceil(parse_timestamp(timestamp)) - settings.timelag
        slices = TimeRange(stop - settings.period, stop).split_evenly(settings.streams)

        def build_datetime(second: int) -> datetime:
            zone = timestamp.tzinfo
            return datetime.fromtimestamp(second, zone or UTC).replace(tzinfo=zone)

        return [(build_datetime(start), build_datetime(stop - 1)) for start, stop in slices[::-1]]

    def task_fetch_slice(
        self, slice_start: str | datetime, slice_end: str | datetime
    ) -> Iterator[list[Any]]:
        """Yield each page of the slice as a list of dicts. Both bounds are inclusive."""
        time_range = TimeRange.parse_inclusive(slice_start, slice_end)
        for records in read_pages(self.get_runtime(), time_range):
            yield [json.loads(bytes(record[0])) for record in records]

    def task_redis_push_single(self, records: DecodedRecords, push_mode: str = "pipe") -> bool:
        """Push the records in one round trip. Return whether the queue took them."""
        return push_records(self.get_runtime(), records, "single", push_mode)

    def task_redis_push_multi_spawn(self, records: DecodedRecords, push_mode: str = "pipe") -> bool:
        """Push the records in chunks, each on its own greenlet."""
        return push_records(self.get_runtime(), records, "spawn", push_mode)

    def task_redis_push_multi_imap(self, records: DecodedRecords, push_mode: str = "pipe") -> bool:
        """Push the records in chunks, through a pool's `imap`."""
        return push_records(self.get_runtime(), records, "imap", push_mode)
