"""A new source and a new record queue need only their classes and an entry in their registry."""

import json
from dataclasses import dataclass, replace

from xxhash import xxh3_64_digest

from exporter.ledger.models import AppendResult
from exporter.ledger.page_store import MARK_ONLY_LUA
from exporter.monitoring.status import read_status
from exporter.pipeline.inline import InlinePublisher
from exporter.pipeline.recovery import FeedMonitor
from exporter.pipeline.runtime import Runtime
from exporter.queues import QUEUE_TYPES
from exporter.queues.base import RecordQueue
from exporter.settings import load_settings
from exporter.settings.parsers import Rate
from exporter.sources.base import Page, Quota, Source, SourceSpec
from exporter.sources.catalog import CATALOG


class ClockSource(Source):
    """Has one record per second. Each page repeats the last record of the page before it."""

    def __init__(self, page_size):
        self._page_size = page_size

    def fetch_page(self, query, cursor):
        start = int(cursor or query.time_range.start)
        seconds = range(start, min(start + self._page_size, query.time_range.stop))
        bodies = {second: json.dumps({"second": second}).encode() for second in seconds}
        records = [(body, second, False, xxh3_64_digest(body)) for second, body in bodies.items()]
        return Page(records, str(seconds[-1]) if seconds.stop < query.time_range.stop else None)


@dataclass(frozen=True, kw_only=True)
class ClockSourceSpec(SourceSpec):
    def create_source(self, client, page_size):
        return ClockSource(page_size)


class FileQueue(RecordQueue):
    """Appends a line per record to the file that the queue's key names."""

    def append_page(self, lease, staged_page):
        for batch_number in staged_page.batch_numbers:
            records = self.page_store.read_new_records(lease, staged_page, batch_number)
            if records is None:
                return AppendResult.LOST
            with open(self.config.key, "ab") as file:  # noqa: PTH123
                file.writelines(record + b"\n" for record in records)
        return self.page_store.append_batches(lease, staged_page, self.config, MARK_ONLY_LUA)


def test_a_new_source_reaches_a_new_queue_with_each_record_once(deployment, monkeypatch, tmp_path):
    spec = ClockSourceSpec(name="clock", quota=Quota("clock", Rate(100, 1)), page_size=7)
    monkeypatch.setitem(CATALOG, "clock", spec)
    monkeypatch.setitem(QUEUE_TYPES, "file", FileQueue)
    config_path = deployment.write_config(
        sources="clock", queue_key=str(tmp_path / "records"), start_from="100s", rereads="1h"
    )
    runtime = Runtime(replace(load_settings({"app_config": config_path}), queue_type="file"))

    FeedMonitor(runtime).sync_feeds()
    runtime.registry.advance_watermarks()
    InlinePublisher(runtime).drain_feeds(runtime.scripts.list_feed_ids())

    [feed] = read_status(runtime.scripts).feeds
    runtime.close_idle_connections()
    lines = (tmp_path / "records:clock").read_text().splitlines()
    seconds = sorted(json.loads(line)["second"] for line in lines)
    assert seconds == list(range(feed.start_time, feed.complete_until))
    assert feed.get_counter("delivered") == len(seconds) >= 99
    assert feed.get_counter("duplicates") > 0
