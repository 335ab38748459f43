"""Each record is delivered once, however often and however late Microsoft repeats it."""

import json

from exporter.pipeline.feeds import build_copy_config
from exporter.time_range import DAY_SECONDS, TimeRange
from tests.support import KEY_SPACE


def list_digest_keys(feed):
    return feed.deployment.redis.keys(KEY_SPACE.get_feed_key(feed.id, "digests", "*"))


def test_duplicates_within_a_blob_are_dropped_in_any_key_order(feed):
    feed.add_traffic(600, 100, 10, duplicate_fraction=0.3, reorder_duplicate_keys=True)
    status = feed.read_due_slices()
    assert feed.assert_delivered_once().expected == 1000
    assert status.get_counter("duplicates") > 200
    assert status.health.state == "ok"


def test_a_duplicate_is_dropped_days_after_its_first_slice_became_final(feed):
    feed.settings["start_from"] = "6d"
    records = feed.add_blob(5 * DAY_SECONDS, 20)
    assert feed.read_due_slices().final_until >= feed.now - 2

    feed.add_blob(0, records, reorder_keys=True)
    feed.read_until(lambda status: status.get_counter("duplicates") == 20)
    assert sorted(feed.read_records()) == sorted(records)


def test_one_id_with_another_operation_or_result_is_another_record(feed):
    record = {"Id": "a", "CreationTime": "2020-01-01T00:00:00", "Operation": "Send"}
    versions = [record, record | {"Operation": "Move"}, record | {"ResultStatus": "Failed"}]
    feed.add_blob(60, [json.dumps(version).encode() for version in versions * 2])
    feed.read_due_slices()
    assert list(map(json.loads, feed.read_records())) == versions


def test_no_record_is_dropped_for_its_own_time_or_shape(feed):
    records = feed.add_blob(60, 3, record_time=feed.now - 40 * DAY_SECONDS)
    records += feed.add_blob(50, 3, record_time=feed.now + DAY_SECONDS)
    malformed = [b'{"Id":"a"}', b'{"Id":"b","CreationTime":"soon"}', b'{"x":"\\ud800"}', b"null"]
    feed.add_blob(40, malformed)
    feed.add_blob(30, malformed)
    status = feed.read_due_slices()
    assert sorted(feed.read_records()) == sorted(records + malformed)
    assert status.get_counter("newest_record_at") <= feed.now


def test_digests_take_under_20_bytes_a_record_and_expire(feed):
    feed.settings["start_from"] = "2d"
    feed.add_traffic(30 * 3600, 20 * 3600, 0.05, records_per_blob=20, record_size=400)
    for expected_count in (3600, 3600 + 12_000):  # Sparse time, then dense time too.
        status = feed.read_until(lambda status: status.final_until >= feed.now)
        client, keys = feed.deployment.redis, list_digest_keys(feed)
        assert status.get_counter("delivered") == expected_count
        assert sum(client.memory_usage(key, samples=0) for key in keys) < 20 * expected_count
        assert all(0 < client.ttl(key) <= 7 * DAY_SECONDS for key in keys)
        feed.now = status.snapshot.state.watermark + 3
        feed.add_traffic(1, 1, 12_000, records_per_blob=500, record_size=400)


def test_each_replay_delivers_its_time_once_more(feed):
    records = feed.add_blob(600, 5, record_time=feed.now - 3 * DAY_SECONDS)
    feed.add_blob(590, records)
    other_records = feed.add_blob(60, 5)
    feed.read_due_slices()
    for copy_count in (2, 3):
        feed.deployment.admin.start_replay([feed.id], TimeRange(feed.now - 700, feed.now - 500))
        feed.read_due_slices()
        assert sorted(feed.read_records()) == sorted(records * copy_count + other_records)


def test_a_replay_to_another_key_can_be_repeated(feed):
    records = feed.add_blob(600, 5, record_time=feed.now - 3 * DAY_SECONDS)
    feed.read_due_slices()
    config = build_copy_config(feed.runtime.feeds[0].config, feed.runtime.settings, "copy")
    for copy_count in (1, 2):
        feed.deployment.admin.start_replay_copy(config, TimeRange(feed.now - 700, feed.now - 500))
        feed.read_due_slices()
        assert sorted(feed.read_records("copy")) == sorted(records * copy_count)
    feed.assert_delivered_once()
