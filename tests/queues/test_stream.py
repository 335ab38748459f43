import pytest

from exporter.queues.stream import StreamQueue
from tests.queues.support import QUEUE_KEY, append_records, build_queue
from tests.support import KEY_SPACE


class StreamHarness:
    """A stream whose records are consecutive integers."""

    def __init__(self, page_store):
        self.queue = build_queue("stream", page_store)
        self.redis = page_store.scripts.redis
        self._next_number = 0

    def append_numbers(self, count):
        start, self._next_number = self._next_number, self._next_number + count
        append_records(self.queue, [b"%d" % number for number in range(start, start + count)])

    def create_group(self, start_id, group="siem"):
        self.redis.xgroup_create(QUEUE_KEY, group, start_id, mkstream=True)

    def consume_numbers(self, count=None, group="siem", *, should_ack=True):
        reply = self.redis.xreadgroup(group, "member", {QUEUE_KEY: ">"}, count=count)
        entries = reply[0][1] if reply else []
        if entries and should_ack:
            self.redis.xack(QUEUE_KEY, group, *(entry_id for entry_id, _ in entries))
        return [int(fields[b"body"]) for _, fields in entries]

    def get_entry_id(self, index):
        return self.redis.xrange(QUEUE_KEY)[index][0]

    def trim_stream(self):
        """Trim, and return the numbers that remain."""
        StreamQueue.trim_queues([self.queue])
        return [int(fields[b"body"]) for _, fields in self.redis.xrange(QUEUE_KEY)]

    def get_blocked_reason(self):
        reason = self.redis.hget(KEY_SPACE.get_global_key("queue", QUEUE_KEY), "blocked_reason")
        return reason and reason.decode()


@pytest.fixture
def stream(page_store):
    return StreamHarness(page_store)


@pytest.fixture
def skipped_stream(stream):
    """The only group has skipped 0 to 4, and has acknowledged 5 to 9."""
    stream.append_numbers(5)
    stream.create_group("$")
    stream.append_numbers(5)
    assert stream.consume_numbers() == [5, 6, 7, 8, 9]
    return stream


def test_read_newest_returns_the_last_records_in_order(stream):
    stream.append_numbers(5)
    assert stream.queue.read_newest(2) == [b"3", b"4"]


def test_a_stream_without_a_group_is_not_trimmed(stream):
    stream.append_numbers(3)
    assert stream.trim_stream() == [0, 1, 2]
    assert not stream.get_blocked_reason()


def test_trim_stops_at_the_oldest_entry_that_a_group_has_not_acknowledged(stream):
    stream.append_numbers(6)
    stream.create_group("0"), stream.create_group("0", "slow")
    stream.consume_numbers()
    stream.consume_numbers(2, "slow")
    assert stream.trim_stream() == [2, 3, 4, 5]
    stream.consume_numbers(1, "slow", should_ack=False)
    stream.consume_numbers(group="slow")
    assert stream.trim_stream() == [2, 3, 4, 5]
    assert not stream.get_blocked_reason()


def test_entries_before_a_first_group_at_the_end_stay_and_later_ones_are_deleted(skipped_stream):
    assert skipped_stream.trim_stream() == [0, 1, 2, 3, 4]
    assert f"XGROUP SETID {QUEUE_KEY} GROUP 0" in skipped_stream.get_blocked_reason()
    skipped_stream.append_numbers(4)
    for remaining_numbers in [11, 12, 13], [12, 13], [13], []:
        skipped_stream.consume_numbers(1)
        assert skipped_stream.trim_stream() == [0, 1, 2, 3, 4, *remaining_numbers]


def test_a_group_at_the_end_that_never_catches_up_is_trimmed_as_it_reads(stream):
    stream.append_numbers(2)
    stream.create_group("$")
    for _ in range(3):
        stream.append_numbers(3)
        stream.consume_numbers(2)
    assert stream.trim_stream() == [0, 1, 8, 9, 10]


@pytest.mark.parametrize("is_trimmed_first", [True, False])
@pytest.mark.parametrize("is_rewind_observed", [True, False])
def test_skipped_entries_are_trimmed_after_a_rewound_group_reads_them(
    skipped_stream, is_trimmed_first, is_rewind_observed
):
    if is_trimmed_first:
        skipped_stream.trim_stream()
    skipped_stream.redis.xgroup_setid(QUEUE_KEY, "siem", "0")
    if is_rewind_observed:
        assert skipped_stream.trim_stream()[:5] == [0, 1, 2, 3, 4]
    assert skipped_stream.consume_numbers(3) == [0, 1, 2]
    assert skipped_stream.trim_stream()[:2] == [3, 4]
    skipped_stream.consume_numbers()
    assert skipped_stream.trim_stream() == []
    assert not skipped_stream.get_blocked_reason()


def test_skipped_entries_are_trimmed_after_a_new_group_reads_them(skipped_stream):
    skipped_stream.trim_stream()
    skipped_stream.create_group("0", "recovery")
    assert skipped_stream.consume_numbers(group="recovery") == [0, 1, 2, 3, 4]
    assert skipped_stream.trim_stream() == []
    assert not skipped_stream.get_blocked_reason()


def test_the_xtrim_in_the_blocked_reason_deletes_only_the_skipped_entries(skipped_stream):
    skipped_stream.append_numbers(1)
    skipped_stream.trim_stream()
    arguments = skipped_stream.get_blocked_reason().partition("XTRIM")[2].split()
    skipped_stream.redis.execute_command("XTRIM", *arguments)
    assert skipped_stream.trim_stream() == [10]
    assert not skipped_stream.get_blocked_reason()


@pytest.mark.parametrize("target_index", [4, -1])
def test_entries_that_setid_skips_stay(stream, target_index):
    stream.append_numbers(7)
    target_id = stream.get_entry_id(target_index)
    stream.create_group("0")
    stream.consume_numbers(2)
    stream.trim_stream()
    stream.redis.xgroup_setid(QUEUE_KEY, "siem", target_id)
    stream.append_numbers(1)
    consumed_numbers = stream.consume_numbers()
    assert stream.trim_stream() == list(range(2, consumed_numbers[0]))
    assert stream.get_blocked_reason()


def test_entries_stay_when_the_group_is_recreated_at_the_end(stream):
    stream.create_group("0")
    stream.append_numbers(4)
    stream.consume_numbers(2)
    stream.trim_stream()
    stream.redis.xgroup_destroy(QUEUE_KEY, "siem")
    stream.create_group("$")
    assert stream.consume_numbers() == []
    assert stream.trim_stream() == [2, 3]


def test_a_second_group_at_the_end_retains_nothing_that_the_first_has_read(stream):
    stream.append_numbers(3)
    stream.create_group("0"), stream.create_group("$", "late")
    assert stream.trim_stream() == [0, 1, 2]
    assert not stream.get_blocked_reason()
    stream.consume_numbers()
    assert stream.trim_stream() == []


def test_a_first_group_at_the_end_of_an_emptied_stream_blocks_nothing(stream):
    stream.append_numbers(3)
    stream.redis.xtrim(QUEUE_KEY, 0, approximate=False)
    stream.create_group("$")
    stream.append_numbers(3)
    stream.consume_numbers(2)
    assert stream.trim_stream() == [5]
    assert not stream.get_blocked_reason()


def test_deleting_the_stream_clears_the_blocked_reason(skipped_stream):
    skipped_stream.trim_stream()
    skipped_stream.redis.delete(QUEUE_KEY)
    assert skipped_stream.trim_stream() == []
    assert not skipped_stream.get_blocked_reason()


@pytest.mark.parametrize(("start_id", "count"), [("0", 12_000), ("$", 1_000)])
def test_one_call_deletes_more_entries_than_one_script_may(stream, start_id, count):
    stream.append_numbers(1)
    stream.create_group(start_id)
    stream.append_numbers(count)
    stream.consume_numbers()
    assert stream.trim_stream() == ([0] if start_id == "$" else [])


def test_trim_works_at_maxmemory(skipped_stream):
    skipped_stream.redis.config_set("maxmemory", 1)
    try:
        assert skipped_stream.trim_stream() == [0, 1, 2, 3, 4]
    finally:
        skipped_stream.redis.config_set("maxmemory", 0)


def test_an_error_on_one_key_is_logged_once_and_does_not_affect_another(stream, page_store, caplog):
    stream.redis.set(KEY_SPACE.get_global_key("queue", "damaged"), "not a hash")
    stream.create_group("0")
    stream.append_numbers(3)
    stream.consume_numbers()
    for _ in range(2):
        StreamQueue.trim_queues([build_queue("stream", page_store, "damaged"), stream.queue])
    assert stream.redis.xlen(QUEUE_KEY) == 0
    assert caplog.text.count("The stream damaged cannot be trimmed") == 1
