"""Certificate verification and proxies, against loopback servers."""

import select
import socket
import ssl
import traceback
from base64 import b64encode
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import pytest
import requests
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

from exporter.emulator.local import find_free_port
from exporter.microsoft.session import HttpSession
from exporter.microsoft.transport_errors import classify_transport_error
from tests.microsoft.support import create_client, get_error, get_page, run_server, send_response

RESERVED_PASSWORDS = [
    "hun#ter",
    "hun/ter",
    "123/hunter",
    "hun@ter",
    "hun?ter",
    "[hun ter",
    "hun€ter",
]


@pytest.fixture
def legacy_tls(tmp_path):
    """A CA file and a server context. The CA lacks the extensions that strict mode requires."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)

    def issue_certificate(subject, extension):
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=Proxy CA"),
            subject_name=x509.Name.from_rfc4514_string(subject),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=1),
        )
        certificate = builder.add_extension(extension, critical=False).sign(key, hashes.SHA256())
        return certificate.public_bytes(Encoding.PEM)

    ca_path, server_path = tmp_path / "ca.pem", tmp_path / "server.pem"
    ca_path.write_bytes(issue_certificate("CN=Proxy CA", x509.BasicConstraints(True, None)))
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    key_pem = key.private_bytes(
        Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    server_path.write_bytes(issue_certificate("CN=Server", address) + key_pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server_path)
    return ca_path, context


@contextmanager
def run_proxy(ssl_context=None):
    """Yield the port of a CONNECT proxy to loopback, and the authorization headers it received."""
    authorizations = []

    def relay_connection(handler):
        authorizations.append(handler.headers["Proxy-Authorization"])
        port = int(handler.path.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as upstream, suppress(OSError):
            send_response(handler)
            peers = {upstream: handler.connection, handler.connection: upstream}
            while data := (source := select.select(peers, [], [])[0][0]).recv(65536):
                peers[source].sendall(data)

    with run_server(relay_connection, ssl_context) as proxy_port:
        yield proxy_port, authorizations


@pytest.mark.parametrize("proxy_scheme", [None, "http", "https"])
def test_ca_without_strict_extensions_is_accepted(legacy_tls, monkeypatch, proxy_scheme):
    ca_path, context = legacy_tls
    with (
        run_server(send_response, context) as port,
        run_proxy(context if proxy_scheme == "https" else None) as (proxy_port, authorizations),
        HttpSession(20, ca_path) as session,
    ):
        url = f"https://127.0.0.1:{port}"
        with pytest.raises(requests.exceptions.SSLError):
            requests.get(url, verify=ca_path)  # The default of urllib3 still refuses this CA.
        if proxy_scheme:
            monkeypatch.setenv("https_proxy", f"{proxy_scheme}://127.0.0.1:{proxy_port}")
        assert session.get(url).ok
        assert len(authorizations) == bool(proxy_scheme)


def test_host_name_mismatch_is_refused_without_ca_remedy(legacy_tls):
    ca_path, context = legacy_tls
    with run_server(send_response, context) as port, HttpSession(20, ca_path) as session:
        with pytest.raises(requests.exceptions.SSLError) as raised:
            session.get(f"https://localhost:{port}")
        message = str(classify_transport_error(raised.value, "the server"))
    assert "Hostname mismatch" in message
    assert "ca_bundle" not in message


def test_untrusted_ca_is_refused_until_ca_bundle_contains_it(graph, tmp_path):
    trustme.CA().cert_pem.write_to_path(path := tmp_path / "ca.pem")
    with HttpSession(20, path) as session:
        client = create_client(graph, session)
        assert "name it in ca_bundle" in str(get_error(client))
        path.write_text(Path(graph.ca_bundle).read_text(), encoding="utf-8-sig", newline="\r\n")
        get_page(client)


@pytest.mark.parametrize("form", ["der", "p7b_der", "p7b_pem", "utf16", "truncated", "empty"])
def test_unusable_ca_bundle_names_expected_form(graph, tmp_path, form):
    pem = Path(graph.ca_bundle).read_bytes()
    certificate = x509.load_pem_x509_certificate(pem)
    contents = {
        "der": certificate.public_bytes(Encoding.DER),
        "p7b_der": pkcs7.serialize_certificates([certificate], Encoding.DER),
        "p7b_pem": pkcs7.serialize_certificates([certificate], Encoding.PEM),
        "utf16": pem.decode().encode("utf-16"),
        "truncated": pem[:-100],
        "empty": b"",
    }
    (path := tmp_path / "ca.crt").write_bytes(contents[form])
    with HttpSession(20, path) as session:
        assert "ca_bundle must be a PEM file" in str(get_error(create_client(graph, session)))


@pytest.mark.parametrize(
    ("url_password", "expected_password"),
    [*zip(RESERVED_PASSWORDS, RESERVED_PASSWORDS, strict=True), ("hun%23ter", "hun#ter")],
)
def test_proxy_receives_password_with_reserved_characters(
    graph, session, monkeypatch, url_password, expected_password
):
    with run_proxy() as (port, authorizations):
        monkeypatch.setenv("https_proxy", f"http://user:{url_password}@127.0.0.1:{port}")
        get_page(create_client(graph, session))
    credentials = b64encode(f"user:{expected_password}".encode()).decode()
    assert set(authorizations) == {f"Basic {credentials}"}


@pytest.mark.parametrize(
    ("url_template", "expected"),
    [
        ("http://user:{password}@127.0.0.1:{port}", "the connection to the proxy for"),
        ("user:{password}@127.0.0.1:{port}", "the connection to the proxy for"),
        ("http://user:{password}@127.0.0.1:port", "must have the form"),
        ("http://user:{password}@", "must have the form"),
        ("socks5://user:{password}@127.0.0.1:{port}", "must have the form"),
        ('"http://user:{password}@127.0.0.1:{port}"', "must have the form"),
    ],
)
def test_proxy_error_has_no_part_of_password(graph, session, monkeypatch, url_template, expected):
    for password in RESERVED_PASSWORDS:
        url = url_template.format(password=password, port=find_free_port())
        monkeypatch.setenv("https_proxy", url)
        error = get_error(create_client(graph, session))
        assert expected in str(error)
        assert "hun" not in "".join(traceback.format_exception(error, limit=0))
