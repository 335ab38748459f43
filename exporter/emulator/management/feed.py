"""All blobs of one content type of one tenant."""

import heapq
import json
from collections.abc import Iterable, Iterator

import gevent

from .. import templates
from ..audit import RecordVersion
from ..catalog import MANAGEMENT_SOURCES
from ..model import BlobContent, FeedRange, Record, Traffic
from ..timestamps import MILLISECOND, NEVER, convert_seconds, format_timestamp
from .blobs import Blob, BlobKey, BlobSeries, GeneratedBlobs, StoredBlob, reverse_keys


class BlobFeed:
    def __init__(self, tenant: str, source: str) -> None:
        self.source = MANAGEMENT_SOURCES[source]
        self.listed_blobs: dict[str, Blob] = {}  # by content id
        self._tenant = tenant
        self._series: list[BlobSeries] = []
        self._hidden_ranges: list[tuple[int, int]] = []
        self._has_repeats = False  # A record may be in more than one series.

    def add_traffic(self, traffic: Traffic) -> None:
        if traffic.rate <= 0 or traffic.records_per_blob <= 0 or traffic.updated_fraction:
            raise ValueError("rate and records_per_blob must be above 0, and updated_fraction 0")
        if traffic.precompressed and traffic.end is None:
            raise ValueError("precompressed traffic needs an end")
        seed = self._build_seed(traffic.seed)
        self._series.append(series := GeneratedBlobs(len(self._series), self.source, seed, traffic))
        if traffic.precompressed:
            series.precompress_blobs()
        if traffic.repeated_fraction:
            self._series.append(series.build_repeat_series())
            self._has_repeats = True

    def end_traffic(self, end: int) -> None:
        for series in self._series:
            if isinstance(series, GeneratedBlobs):
                series.set_end(end)

    def add_blob(self, content: BlobContent) -> list[bytes]:
        def convert_time(seconds: float | None) -> int:
            return convert_seconds(content.time if seconds is None else seconds)

        if isinstance(content.records, int):
            seed, time = self._build_seed(0), convert_time(content.record_time)
            records = [
                templates.render_record(self.source, seed, index, time, created_time=time)
                for index in range(content.records)
            ]
        else:
            records = list(content.records)
        if content.reorder_keys:
            records = list(map(reverse_keys, records))
        arrival_time, visible_from = map(convert_time, (content.time, content.visible_from))
        self._series.append(StoredBlob(len(self._series), arrival_time, visible_from, records))
        self._has_repeats = True
        return records

    def add_record(self, record: Record) -> bytes:
        content = BlobContent(
            record.time if record.filter_time is None else record.filter_time,
            [record.raw] if record.raw else 1,
            record_time=record.time,
            visible_from=record.visible_from,
        )
        return self.add_blob(content)[0]

    def hide_records(self, feed_range: FeedRange) -> None:
        window = _convert_range(feed_range)
        self._hidden_ranges.append((window.start, window.stop))

    def reveal_records(self) -> None:
        self._hidden_ranges.clear()

    def find_blobs(
        self,
        window: range,
        unlisted_ranges: Iterable[tuple[int, int]],
        resume_key: BlobKey,
        *,
        cut: bool,
    ) -> Iterator[Blob]:
        """Return the blobs that are listed now after `resume_key`, oldest first."""
        windows = [round_window(window)]
        for start, end in (*self._hidden_ranges, *unlisted_ranges):
            windows = [
                remainder
                for part in windows
                for remainder in (
                    range(part.start, min(part.stop, start)),
                    range(max(part.start, end), part.stop),
                )
                if remainder
            ]
        iterators = (
            series.find_blobs(part, resume_key[0], cut=cut)
            for series in self._series
            for part in windows
        )
        blobs = heapq.merge(*iterators, key=Blob.get_sort_key)
        return (blob for blob in blobs if blob.get_sort_key() > resume_key)

    def register_blob(self, blob: Blob) -> str:
        """Return the content id, by which `blob` can be downloaded from now on."""
        content_type = str(self.source.content_type).replace(".", "_")
        first_stamp = _format_stamp(blob.first_time, blob.indices.start)
        last_stamp = _format_stamp(blob.last_time, blob.indices.stop)
        content_id = (
            f"{first_stamp}${last_stamp}${content_type.lower()}${content_type}"
            f"$na{blob.series.number:04}"
        )
        self.listed_blobs[content_id] = blob
        return content_id

    def count_records(self, feed_range: FeedRange) -> int:
        if self._has_repeats:
            return sum(1 for _ in self.iterate_versions(feed_range))
        return sum(
            series.count_records(_convert_range(feed_range))
            for series in self._series
            if isinstance(series, GeneratedBlobs)
        )

    def iterate_versions(self, feed_range: FeedRange) -> Iterable[RecordVersion]:
        """Return each distinct record once, with its other serializations as copies."""
        versions = self._iterate_arrivals(_convert_range(feed_range))
        if not self._has_repeats:
            return versions
        distinct: dict[str | bytes, RecordVersion] = {}
        for version in versions:
            first = distinct.setdefault(key := _normalize_record(version.body), version)
            if first is not version:
                copies = {*first.copies, version.body, *version.copies} - {first.body}
                distinct[key] = first._replace(copies=tuple(copies))
        return distinct.values()

    def _iterate_arrivals(self, window: range) -> Iterator[RecordVersion]:
        for series in self._series:
            for position, version in enumerate(series.iterate_versions(window)):
                yield version
                if position % 500 == 499:
                    gevent.sleep(0.0001)  # Yield to request handlers during a long audit.

    def _build_seed(self, seed: int) -> bytes:
        return f"{seed}/{self._tenant}/{self.source.name}/{len(self._series)}".encode()


def round_window(window: range) -> range:
    """Return the arrival times whose `contentCreated`, in whole milliseconds, is in `window`."""
    return range(*(bound + -bound % MILLISECOND for bound in (window.start, window.stop)))


def format_content_time(timestamp: int) -> str:
    seconds = format_timestamp(timestamp, whole_seconds=True).decode().removesuffix("Z")
    return f"{seconds}.{timestamp // MILLISECOND % 1000:03}Z"


def _format_stamp(timestamp: int, index: int) -> str:
    return "".join(filter(str.isdigit, format_content_time(timestamp))) + f"{index % 10**6:06}"


def _convert_range(feed_range: FeedRange) -> range:
    end = NEVER if feed_range.end is None else convert_seconds(feed_range.end)
    return range(convert_seconds(feed_range.start), end)


def _normalize_record(record: bytes) -> str | bytes:
    try:
        return json.dumps(json.loads(record), sort_keys=True)
    except ValueError, RecursionError:
        return record
