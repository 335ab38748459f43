"""Runs the `elasticsearch` output against a real OpenSearch, if OPENSEARCH_HOME names one."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from exporter.emulator.local import ChildProcess, find_free_port, wait_until
from exporter.outputs.base import BatchResult, OutputError
from tests.outputs.support import build_batch, build_output, build_record

pytestmark = pytest.mark.skipif(
    not os.environ.get("OPENSEARCH_HOME"), reason="OPENSEARCH_HOME is not set"
)


@pytest.fixture(scope="module")
def server_directory():
    """Not under pytest's directory, which only its owner can enter."""
    with tempfile.TemporaryDirectory(prefix="opensearch-") as name:
        yield Path(name)


@pytest.fixture(scope="module")
def url(server_directory):
    directory, port = server_directory, find_free_port()
    options = {
        "discovery.type": "single-node",
        "network.host": "127.0.0.1",
        "http.port": port,
        "http.max_content_length": "1mb",
        "transport.port": find_free_port(),
        "path.data": directory / "data",
        "path.logs": directory / "logs",
        "cluster.routing.allocation.disk.threshold_enabled": "false",
    }
    command = [str(Path(os.environ["OPENSEARCH_HOME"], "bin/opensearch"))]
    command += [f"-E{name}={value}" for name, value in options.items()]
    if os.geteuid() == 0:  # OpenSearch must run as an unprivileged user.
        shutil.chown(directory, "nobody")
        command = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", *command]
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert server.is_alive, server.output[-3000:]
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/_cluster/health").ok

    with ChildProcess(command, directory / "server.log") as server:
        wait_until(is_ready, timeout=120)
        yield url


def build_index_output(url, index, **keys):
    return build_output({"type": "elasticsearch", "url": url, "index": index}, **keys)


def count_documents(url, index):
    requests.post(f"{url}/{index}/_refresh").raise_for_status()
    return requests.get(f"{url}/{index}/_count").json()["count"]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_batch_that_is_sent_twice_is_stored_once(url, compression):
    output = build_index_output(url, compression + "-{tenant}-{date}", compression=compression)
    assert output.check_connection()
    for _ in range(2):
        assert output.send_batch(build_batch(tenant_name="Müller")) == BatchResult()
    assert count_documents(url, f"{compression}-müller-2027-01-06") == 5


def test_mapping_conflict_rejects_only_its_record(url):
    output = build_index_output(url, "conflict")
    output.send_batch(build_batch([build_record(0, value=1)]))
    values = [2, "text \ud800", 3]
    records = [build_record(n + 1, value=value) for n, value in enumerate(values)]
    result = output.send_batch(build_batch([*records, (b'{"name":"\xff"}', b"key", None)]))
    assert (list(result.rejections), result.retry_indexes) == ([1], ())
    assert "record.value" in result.rejections[1]
    assert count_documents(url, "conflict") == 4


@pytest.mark.parametrize(
    ("block_path", "unblock_path", "remedy"),
    [("_close", "_open", "Open the index"), ("_block/write", None, "Remove the write block")],
)
def test_unwritable_index_holds_the_records(url, block_path, unblock_path, remedy):
    index = block_path.strip("_").replace("/", "-")
    requests.put(f"{url}/{index}").raise_for_status()
    send_request = requests.post if unblock_path else requests.put
    send_request(f"{url}/{index}/{block_path}").raise_for_status()
    output = build_index_output(url, index)
    with pytest.raises(OutputError, match=remedy):
        output.send_batch(build_batch())
    if unblock_path:
        requests.post(f"{url}/{index}/{unblock_path}").raise_for_status()
    else:
        requests.put(f"{url}/{index}/_settings", json={"index.blocks.write": False})
    assert output.send_batch(build_batch()) == BatchResult()


def test_missing_pipeline_holds_the_records(url):
    settings = {"settings": {"index.default_pipeline": "absent"}}
    requests.put(f"{url}/pipeline", json=settings).raise_for_status()
    with pytest.raises(OutputError, match="pipeline with id"):
        build_index_output(url, "pipeline").send_batch(build_batch())


def test_data_stream_accepts_envelopes(url):
    template = {"index_patterns": ["logs-*"], "data_stream": {}}
    requests.put(f"{url}/_index_template/logs", json=template).raise_for_status()
    for _ in range(2):
        assert build_index_output(url, "logs-graph").send_batch(build_batch()) == BatchResult()
    assert count_documents(url, "logs-graph") == 5


def test_large_request_requests_a_split(url):
    batch = build_batch([build_record(number, text="x" * 1_000_000) for number in range(4)])
    with pytest.raises(OutputError) as caught:
        build_index_output(url, "large").send_batch(batch)
    assert caught.value.is_too_large, caught.value
