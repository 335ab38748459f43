"""Splits a query's results into pages, by skip token or by offset."""

import time
from collections.abc import Iterable
from random import Random
from urllib.parse import quote, urlencode
from zlib import crc32

from .feed import Feed, Segment
from .model import Options
from .query import Query
from .responses import build_bad_request_error
from .skip_token import (
    SkipToken,
    build_expired_token_error,
    build_invalid_token_error,
    encode_skip_token,
)


class Paginator:
    """Reads the page that one request asks for."""

    def __init__(self, feed: Feed, query: Query, options: Options, random: Random) -> None:
        self._feed = feed
        self._query = query
        self._options = options
        self._random = random
        filter_text = query.parameters.get("$filter")
        self._query_hash = crc32(f"{feed.tenant} {query.path} {filter_text}".encode())
        self._is_shuffled = options.order == "shuffled"
        self._newest_first = (
            self._query_hash % 2 == 0 if self._is_shuffled else options.order == "newest"
        )
        self._is_limited = query.source.name in options.sources_without_next_link
        self._omits_next_link = "$top" in query.parameters and (
            self._is_limited or query.source.default_page_size is not None
        )

    def find_resume_record(self) -> bytes | None:
        """Return the last record of the previous page, or None for a first page."""
        if resume_key := self._query.resume_key:
            return self._feed.get_record(resume_key)
        if self._query.skip:
            for series, indices in self._read_records(self._query.skip - 1, 1)[0]:
                return series.render_record(indices[0])
        return None

    def read_page(self) -> tuple[list[Segment], str | None]:
        """Return the page's records, and the path and query string of its nextLink if any."""
        self._validate_position()
        segments, has_more = self._read_records(self._query.skip, self._choose_page_size())
        has_next_link = has_more and not self._omits_next_link
        next_target = self._build_next_target(segments) if has_next_link else None
        if self._is_shuffled:
            segments = split_segments(segments)
            self._random.shuffle(segments)
        return segments, next_target

    def _validate_position(self) -> None:
        token, max_skip = self._query.skip_token, self._options.max_skip
        if token and token.query_hash != self._query_hash:
            raise build_invalid_token_error()
        if token and time.time() > token.issue_time + self._options.skip_token_lifetime:
            raise build_expired_token_error()
        if self._is_limited and self._query.skip > max_skip:
            message = f"The limit of '{max_skip}' for Skip query has been exceeded."
            raise build_bad_request_error(message)

    def _choose_page_size(self) -> int:
        query, page_size = self._query, self._query.top
        if self._omits_next_link:  # Without a nextLink, a short page would lose records.
            return page_size
        if self._random.random() < self._options.short_page_probability:
            page_size = self._random.randint(1, max(1, page_size - 1))
        # With $skip, an empty page would link to itself, which is indistinguishable from a loop.
        if self._random.random() < self._options.empty_page_probability and not (
            query.source.has_mutable_timestamp
            or (query.skip_token and query.skip_token.follows_empty_page)
        ):
            page_size = 0
        return page_size

    def _read_records(self, offset: int, limit: int) -> tuple[list[Segment], bool]:
        segments = self._feed.find_records(self._query, newest_first=self._newest_first)
        return slice_segments(segments, offset, limit)

    def _build_next_target(self, segments: list[Segment]) -> str:
        query = self._query
        if query.source.has_mutable_timestamp:
            position = {"$skip": str(query.skip + count_segment_records(segments))}
        else:
            token = SkipToken(
                self._query_hash,
                issue_time=time.time(),
                page_number=query.skip_token.page_number + 1 if query.skip_token else 2,
                resume_key=segments[-1].get_last_key() if segments else query.resume_key,
                follows_empty_page=not segments,
            )
            position = {"$skiptoken": encode_skip_token(token)}
        return f"{query.path}?{urlencode(query.parameters | position, safe='$', quote_via=quote)}"


def slice_segments(
    segments: Iterable[Segment], offset: int, limit: int
) -> tuple[list[Segment], bool]:
    """Return up to `limit` records from `offset`, and whether more records follow."""
    selected = []
    for series, indices in segments:
        indices, offset = indices[offset:], max(0, offset - len(indices))
        if indices[:limit]:
            selected.append(Segment(series, indices[:limit]))
        limit -= len(indices)
        if limit < 0:
            return selected, True
    return selected, False


def split_segments(segments: list[Segment]) -> list[Segment]:
    """Return one segment per record."""
    return [
        Segment(series, range(index, index + 1))
        for series, indices in segments
        for index in indices
    ]


def count_segment_records(segments: list[Segment]) -> int:
    return sum(len(segment.indices) for segment in segments)
