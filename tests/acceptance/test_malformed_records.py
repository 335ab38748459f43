"""Records that do not match Graph's documented schema."""

from exporter.time_range import format_timestamp


def test_each_malformed_record_is_delivered_once_unchanged_with_the_rest_of_its_page(deployment):
    deployment.settings |= {"rereads": "9s,12s", "page_size": 7}
    start, end = deployment.add_backlog(3, 10)
    time_field = f'"createdDateTime":"{format_timestamp(start + 1)}"'.encode()
    malformed = [
        b'{%s,"note":"no id"}' % time_field,
        b'{%s,"note":"no id either"}' % time_field,
        b'{"id":null,%s}' % time_field,
        b'{"id":"no time"}',
        b'{"note":"neither"}',
        b'{"id":"unreadable time","createdDateTime":"last Tuesday"}',
        b'{"id":"numeric time","createdDateTime":1e400}',
        b'{"id":"time out of range","createdDateTime":"0001-01-01T00:00:00Z"}',
        b'{"id":"lone surrogate",%s,"name":"\\ud83d"}' % time_field,
        b'{"id":"\\udc00",%s}' % time_field,
        b'{"id":"\\udc01",%s}' % time_field,
        b'{"id":"text status",%s,"status":"text"}' % time_field,
        b'{"id":12345678901234567890123456789,%s,"price":1.10}' % time_field,
        b'{"id":"not UTF-8 \xff",%s}' % time_field,
        b'"not an object"',
    ]
    for record in malformed:
        deployment.graph.add_record(start + 1, record)
    # One-second slices, so that several padded queries return each record.
    deployment.start_worker(streams=12)
    deployment.assert_converges(end)
    delivered = deployment.read_records()
    assert [delivered.count(record) for record in malformed] == [1] * len(malformed)
    assert deployment.get_feed().get_counter("duplicates") >= len(malformed)
