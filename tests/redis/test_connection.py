"""TLS connections, and the diagnosis of a wrong URL scheme."""

import signal
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import redis
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from exporter.emulator.local import PrivateRedis, find_free_port
from exporter.redis import connection
from exporter.redis.errors import describe_redis_error, is_access_refused
from exporter.settings.redis_address import parse_redis_address


@pytest.fixture(autouse=True)
def _short_socket_timeout(monkeypatch):
    monkeypatch.setattr(connection, "SOCKET_TIMEOUT_SECONDS", 1)


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    """A server with a plaintext port and a TLS port that requires a client certificate."""
    directory, authority, port = tmp_path_factory.mktemp("tls"), trustme.CA(), find_free_port()
    ca_path, leaf_path = directory / "ca.pem", directory / "leaf.pem"
    authority.cert_pem.write_to_path(ca_path)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(leaf_path)
    options = ["--tls-port", port, "--tls-ca-cert-file", ca_path, "--requirepass", "hunter2"]
    options += ["--tls-cert-file", leaf_path, "--tls-key-file", leaf_path]
    with PrivateRedis(directory, *map(str, options)) as server:
        yield SimpleNamespace(
            authority=authority,
            leaf_path=leaf_path,
            tls_netloc=f":hunter2@127.0.0.1:{port}",
            plaintext_netloc=f":hunter2@127.0.0.1:{server.port}",
        )


def send_ping(url):
    return connection.create_client(parse_redis_address(url)).ping()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://{tls_netloc}", "requires TLS; use rediss://"),
        ("rediss://{plaintext_netloc}", "does not use TLS; use redis://"),
        ("sentinel://{tls_netloc}", "requires TLS; add ssl=true"),
        ("sentinel://{plaintext_netloc}?ssl=true", "does not use TLS; use sentinel:// without"),
        ("rediss://{tls_netloc}", "set ssl_ca_certs"),
    ],
)
def test_tls_misconfiguration_is_an_access_refusal_with_a_remedy(tls_server, url, message):
    with pytest.raises(redis.ConnectionError) as caught:
        send_ping(url.format_map(vars(tls_server)))
    assert is_access_refused(caught.value)
    assert message in describe_redis_error(caught.value)
    assert "hunter2" not in describe_redis_error(caught.value)


@pytest.mark.parametrize("scheme", ["redis", "rediss", "sentinel"])
def test_unresponsive_server_is_not_reported_as_a_wrong_scheme(server, scheme):
    server.send_group_signal(signal.SIGSTOP)
    with pytest.raises(redis.RedisError) as caught:
        send_ping(f"{scheme}://127.0.0.1:{server.port}")
    assert not is_access_refused(caught.value)
    assert describe_redis_error(caught.value).startswith("Redis cannot be reached")


def test_ca_without_key_usage_extension_is_accepted(tls_server, tmp_path):
    original = x509.load_pem_x509_certificate(tls_server.authority.cert_pem.bytes())
    key = serialization.load_pem_private_key(tls_server.authority.private_key_pem.bytes(), None)
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(original.subject)
        .issuer_name(original.subject)
        .public_key(key.public_key())
        .serial_number(1)
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    (tmp_path / "ca.pem").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    query = f"ssl_ca_certs={tmp_path}/ca.pem&ssl_certfile={tls_server.leaf_path}"
    assert send_ping(f"rediss://{tls_server.tls_netloc}?{query}")
