"""The TLS options of `redis_url`."""

import ssl
import subprocess
import sys

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from exporter.settings.redis_address import parse_redis_address


@pytest.fixture
def _tls_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    authority = trustme.CA()
    leaf = authority.issue_cert("client.example")
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    contents = {
        "ca.der": ssl.PEM_cert_to_DER_cert(authority.cert_pem.bytes().decode()),
        "empty.pem": b"",
        "client.pem": leaf.cert_chain_pems[0].bytes(),
        "other.key": authority.private_key_pem.bytes(),
        "encrypted.key": key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"passphrase"),
        ),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)


@pytest.mark.parametrize(("value", "scheme"), [("0", "redis"), ("off", "redis"), ("1", "rediss")])
def test_ssl_option_is_parsed_as_a_boolean(value, scheme):
    assert parse_redis_address(f"redis://host?ssl={value}").scheme == scheme


@pytest.mark.usefixtures("_tls_files")
@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("ssl_ca_certs=missing.pem", "ssl_ca_certs that must be a file that can be read"),
        ("ssl_ca_certs=ca.der", "ssl_ca_certs that must be a PEM file.* -inform der"),
        ("ssl_ca_certs=empty.pem", "ssl_ca_certs that must be a PEM file"),
        ("ssl_certfile=ca.der", "ssl_certfile that must be a PEM file"),
        ("ssl_certfile=client.pem", "key must be in that file or in ssl_keyfile"),
        ("ssl_certfile=client.pem&ssl_keyfile=other.key", "its unencrypted PEM key"),
        ("ssl_certfile=client.pem&ssl_keyfile=encrypted.key", "its unencrypted PEM key"),
        ("ssl_keyfile=other.key", "ssl_keyfile without ssl_certfile"),
    ],
)
def test_unusable_tls_file_error_names_the_expected_format(query, message):
    with pytest.raises(ValueError, match=message):
        parse_redis_address(f"rediss://host?{query}")


def test_settings_do_not_import_ssl_before_gevent_can_patch_it():
    code = "import sys, exporter.settings.flags; assert 'ssl' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
