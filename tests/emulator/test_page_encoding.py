import gzip
import zlib

from tests.emulator.client import START


def test_precompressed_pages_are_one_valid_gzip_member_for_any_range(graph, client):
    graph.add_traffic(START, START + 20, 137, precompressed=True)
    for top in [1000, 333]:
        assert graph.audit_records(client.read_records(top=top)).ok
    body = client.get_page(START + 3, START + 9, stream=True).raw.read()
    text = zlib.decompress(body, wbits=31)
    assert text == gzip.decompress(body)
    assert (
        text
        == client.get_page(START + 3, START + 9, headers={"Accept-Encoding": "identity"}).content
    )
    assert 5 < len(text) / len(body) < 15
