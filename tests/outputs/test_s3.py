import gzip
import os
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest
from moto.server import ThreadedMotoServer

from exporter.emulator.local import find_free_port
from exporter.outputs.base import BatchResult, OutputError
from exporter.time_range import DAY_SECONDS
from tests.outputs.support import RECORD_SECOND, build_batch, build_output, build_record


@pytest.fixture(autouse=True)
def _set_static_credentials(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "boto"))


@pytest.fixture(scope="module")
def moto_url():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(moto_url):
    resource = boto3.resource("s3", endpoint_url=moto_url, region_name="us-east-1")
    return resource.create_bucket(Bucket=uuid.uuid4().hex)


@pytest.fixture
def failing_store():
    """A server that returns its `reply`, `(status, code)`, for replies that moto cannot give."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.paths.append(self.path)
            status, code = server.reply
            body = f"<Error><Code>{code}</Code><Message>test-secret</Message></Error>".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Location", f"{server.url}/moved")
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PUT  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.paths = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def build_s3_output(endpoint_url, bucket_name="archive", **keys):
    entry = {"type": "s3", "endpoint_url": endpoint_url, "bucket": bucket_name, "format": "raw"}
    return build_output(entry, region="us-east-1", **keys)


def read_objects(bucket):
    return {item.key: item.get()["Body"].read() for item in bucket.objects.all()}


def test_batch_that_is_sent_twice_has_one_object_version_per_date(moto_url, bucket):
    bucket.Versioning().enable()
    batch = build_batch([build_record(n, RECORD_SECOND - n * DAY_SECONDS) for n in range(2)])
    for _ in range(2):
        assert build_s3_output(moto_url, bucket.name).send_batch(batch) == BatchResult()
    assert read_objects(bucket) == {
        f"contoso/signins/2027-01-06/{batch.id}.ndjson": b'{"id": 0}\n',
        f"contoso/signins/2027-01-05/{batch.id}.ndjson": b'{"id": 1}\n',
    }
    assert len(list(bucket.object_versions.all())) == 2


def test_key_gains_the_segments_that_the_prefix_lacks(moto_url, bucket):
    output = build_s3_output(moto_url, bucket.name, prefix="logs/day={date}/", compression="gzip")
    output.send_batch(batch := build_batch(1))
    [(key, content)] = read_objects(bucket).items()
    assert key == f"logs/day=2027-01-06/contoso/signins/{batch.id}.ndjson.gz"
    assert gzip.decompress(content) == b'{"id": 0}\n'


def test_tenant_name_is_one_segment_of_the_key(moto_url, bucket):
    build_s3_output(moto_url, bucket.name).send_batch(build_batch(tenant_name="../other"))
    [key] = read_objects(bucket)
    assert (key.count("/"), ".." in key) == (3, False)


def test_missing_bucket_is_reported_until_it_exists(moto_url, bucket):
    output = build_s3_output(moto_url, bucket.name)
    bucket.delete()
    with pytest.raises(OutputError, match="Create the bucket"):
        output.check_connection()
    with pytest.raises(OutputError, match="Create the bucket"):
        output.send_batch(build_batch())
    bucket.create()
    assert output.check_connection()
    assert not read_objects(bucket)
    assert output.send_batch(build_batch()) == BatchResult()


def test_credentials_that_appear_later_are_used(moto_url, bucket, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    output = build_s3_output(moto_url, bucket.name)
    with pytest.raises(OutputError, match="no AWS credentials"):
        output.send_batch(build_batch())
    (tmp_path / "credentials").write_text("[default]\naws_access_key_id=a\naws_secret_access_key=b")
    assert output.send_batch(build_batch()) == BatchResult()


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (403, "AccessDenied", "Grant s3:PutObject"),
        (403, "InvalidAccessKeyId", "valid AWS credentials"),
        (409, "ConditionalRequestConflict", "returned 409"),
        (503, "SlowDown", "returned 503"),
        (400, "EntityTooLarge", "returned 400"),
        (307, "TemporaryRedirect", "Redirects are refused"),
    ],
)
def test_error_of_the_store_confirms_nothing(failing_store, status, code, expected):
    failing_store.reply = status, code
    with pytest.raises(OutputError, match=expected) as caught:
        build_s3_output(failing_store.url).send_batch(build_batch())
    assert caught.value.is_too_large == (code == "EntityTooLarge")
    assert "test-secret" not in str(caught.value)
    assert len(failing_store.paths) == 1


def test_refused_connection_is_an_output_error():
    with pytest.raises(OutputError, match="Connection refused"):
        build_s3_output(f"http://127.0.0.1:{find_free_port()}").send_batch(build_batch())


def test_untrusted_certificate_is_refused(emulator_factory):
    with pytest.raises(OutputError, match="name it in this output's ca_bundle"):
        build_s3_output(emulator_factory("http").origin).send_batch(build_batch())
