from tests.emulator.client import START


def test_audit_counts_missing_repeated_and_unexpected_records(graph):
    graph.add_traffic(START, START + 10)
    surrogate_record = graph.add_record(START, b'{"text":"a \\ud800"}')
    first, second, *rest, _ = graph.get_records()
    altered = surrogate_record.replace(b"a ", b"a")
    audit = graph.audit_records(
        [second, second, *rest, surrogate_record.replace(b":", b": "), altered]
    )
    assert (audit.expected, audit.missing, audit.repeated, audit.unexpected) == (11, 1, 1, 1)
    assert audit.examples == {"missing": [first], "repeated": [second], "unexpected": [altered]}
    assert graph.count_records(START + 1, START + 4) == 3


def test_audit_ignores_the_response_nonce(graph, client):
    graph.add_traffic(START, START + 10, 10, precompressed=True)
    graph.set_options(add_response_nonce=True)
    first_read, second_read = client.read_records(), client.read_records()
    assert not set(first_read) & set(second_read)
    assert graph.audit_records(first_read).ok
    graph.set_options(pretty_print=True)
    audit = graph.audit_records(first_read + client.read_records())
    assert (audit.missing, audit.repeated, audit.unexpected) == (0, 100, 0)
