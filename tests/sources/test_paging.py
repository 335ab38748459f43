"""The paging state machine against a seeded in-memory list with random defects."""

from collections import Counter
from dataclasses import dataclass, field
from random import Random

import pytest

from exporter.microsoft.errors import BadRequestError, ServiceError
from exporter.sources.base import Identity, Query
from exporter.sources.bounds import TICKS_PER_SECOND, format_ticks
from exporter.sources.identity import parse_page
from exporter.sources.paging import Paginator, PagingOptions
from exporter.time_range import TimeRange

START = 1_800_000_000
TIME_RANGE = TimeRange(START, START + 60)
MAX_PAGE_SIZE = 50


@dataclass(frozen=True)
class StoredRecord:
    id: int
    displayed_ticks: int
    filter_ticks: int

    @property
    def body(self):
        return b'{"id":%d,"time":"%b"}' % (self.id, format_ticks(self.displayed_ticks).encode())


@dataclass
class ListServer:
    records: list[StoredRecord]
    random: Random = field(default_factory=lambda: Random(0))
    order: str = "newest"
    has_links: bool = True
    max_offset: int = 10_000
    ignores_offset: bool = False
    max_result_count: int | None = None
    """Links stop after this many records of one query."""
    filter_resolution: int = 1
    ignored_filter_probability: float = 0
    truncated_request_number: int = 0
    request_count: int = 0

    def get_response(self, request):
        self.request_count += 1
        offset = int(request.next_link) if request.next_link else request.offset
        if not request.next_link and offset > self.max_offset:
            raise BadRequestError("$skip is too large", 400)
        offset = 0 if self.ignores_offset else offset
        low, high = (bound // self.filter_resolution for bound in request.bounds)
        is_ignored = self.random.random() < self.ignored_filter_probability
        matches = [
            record
            for record in self.records
            if is_ignored or low <= record.filter_ticks // self.filter_resolution <= high
        ]
        if self.order == "random":
            Random(low + high).shuffle(matches)
        else:
            matches.sort(key=lambda record: record.filter_ticks, reverse=self.order == "newest")
        matches = matches[: self.max_result_count]
        page = matches[offset : offset + request.page_size]
        has_link = self.has_links and offset + len(page) < len(matches)
        if self.request_count == self.truncated_request_number and has_link:
            page, has_link = page[: (len(page) + 1) // 2], False
        link = b',"@odata.nextLink":"%d"' % (offset + len(page)) if has_link else b""
        return b'{"value":[%b]%b}' % (b",".join(record.body for record in page), link)


def read_range(server, page_size=MAX_PAGE_SIZE, *, has_mutable_timestamp=False):
    """Return the distinct record bodies and the truncated seconds of a final read."""
    query = Query(TIME_RANGE, Identity(), must_confirm_end=True)
    options = PagingOptions(page_size, MAX_PAGE_SIZE, has_mutable_timestamp)
    bodies, truncated_seconds, cursor = set(), set(), None
    while True:
        paginator = Paginator(query, options, cursor)
        try:
            body = server.get_response(paginator.get_request())
        except BadRequestError as error:
            page = paginator.handle_rejection(error)
        else:
            page = paginator.handle_page(parse_page(body, TIME_RANGE, "time", query.identity))
        bodies.update(record[0] for record in page.records)
        truncated_seconds.update(page.truncated_seconds)
        if (cursor := page.next_cursor) is None:
            return bodies, truncated_seconds


def generate_records(random, *, has_hidden_time):
    """Return background traffic and bursts, in and around `TIME_RANGE`."""
    first_tick, last_tick = (START - 10) * TICKS_PER_SECOND, (START + 70) * TICKS_PER_SECOND
    ticks = [random.randrange(first_tick, last_tick) for _ in range(random.choice([0, 3, 40, 200]))]
    for _ in range(random.randrange(3)):
        burst_start = random.randrange(START - 2, START + 62) * TICKS_PER_SECOND
        burst_ticks = random.choice([1, 30, TICKS_PER_SECOND])
        burst_size = random.choice([10, 50, 120])
        ticks += [burst_start + random.randrange(burst_ticks) for _ in range(burst_size)]
    return [
        StoredRecord(index, tick - tick % TICKS_PER_SECOND * has_hidden_time, tick)
        for index, tick in enumerate(ticks)
    ]


def build_tie(record_count):
    ticks = (START + 5) * TICKS_PER_SECOND
    return [StoredRecord(index, ticks, ticks) for index in range(record_count)]


def get_expected_bodies(records, excluded_seconds=()):
    seconds = set(range(*TIME_RANGE)) - set(excluded_seconds)
    return {each.body for each in records if each.displayed_ticks // TICKS_PER_SECOND in seconds}


def generate_server(seed):
    random = Random(seed)
    records = generate_records(random, has_hidden_time=random.random() < 0.5)
    server = ListServer(records, random, order=random.choice(["newest", "oldest", "random"]))
    return server, random.choice([3, 10, 50])


@pytest.mark.parametrize("max_offset", [0, 100, 10_000])
def test_capped_list_gives_each_record_or_reports_its_second(max_offset):
    for seed in range(60):
        server, page_size = generate_server(seed)
        server.has_links, server.max_offset = False, max_offset
        bodies, truncated_seconds = read_range(server, page_size)
        assert get_expected_bodies(server.records, truncated_seconds) <= bodies, seed
        assert bodies <= get_expected_bodies(server.records), seed
        # Only a tie that fills the last reachable page can be truncated.
        tie_sizes = Counter(record.filter_ticks // 10 for record in server.records)
        assert truncated_seconds <= {
            microsecond // 10**6
            for microsecond, tie_size in tie_sizes.items()
            if tie_size >= max_offset + MAX_PAGE_SIZE - 2
        }, seed
        assert server.request_count < 150 + 15 * len(server.records) / page_size, seed


def test_read_that_ends_early_at_any_page_gives_each_record():
    for seed in range(200):
        server, page_size = generate_server(seed)
        server.truncated_request_number = server.random.randint(1, 4)
        assert read_range(server, page_size) == (get_expected_bodies(server.records), set()), seed


@pytest.mark.parametrize("has_links", [True, False])
def test_ignored_filter_gives_exactly_the_records_of_the_range(has_links):
    for seed in range(40):
        server, page_size = generate_server(seed)
        server.order = server.random.choice(["newest", "oldest"])
        server.has_links, server.ignored_filter_probability = has_links, 1
        assert read_range(server, page_size) == (get_expected_bodies(server.records), set()), seed
        assert server.request_count < 60 + 5 * len(server.records) / page_size, seed


def test_filter_without_subsecond_resolution_falls_back_to_offsets():
    server = ListServer(build_tie(120), has_links=False, filter_resolution=TICKS_PER_SECOND)
    assert read_range(server) == (get_expected_bodies(server.records), set())
    assert server.request_count < 40


def test_capped_list_that_ignores_filter_and_refuses_offsets_raises():
    server = ListServer(build_tie(120), has_links=False, max_offset=0, ignored_filter_probability=1)
    with pytest.raises(ServiceError, match="ignores the time filter"):
        read_range(server)


def test_ignored_offset_is_reported_as_truncation():
    server = ListServer(build_tie(120), has_links=False, ignores_offset=True)
    assert read_range(server)[1] == {START + 5}


@pytest.mark.parametrize("order", ["newest", "oldest"])
def test_cap_below_page_size_is_detected(order):
    ticks = [START * TICKS_PER_SECOND + index * 3_000_001 for index in range(150)]
    records = [StoredRecord(index, tick, tick) for index, tick in enumerate(ticks)]
    server = ListServer(records, order=order, max_result_count=20)
    assert read_range(server) == (get_expected_bodies(records), set())
