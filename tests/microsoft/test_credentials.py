"""Each form of credential file either authenticates, or fails with the expected form named."""

from functools import cache

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs7, pkcs12

from exporter.emulator import CLIENT_SECRET
from exporter.microsoft.errors import TokenRejectedError
from tests.microsoft.support import add_tenant, create_client, get_error, get_page

NO_PASSWORD = serialization.NoEncryption()
PASSWORD = serialization.BestAvailableEncryption(b"password")


@cache
def build_certificate_files(version):
    """Return file contents by form, for a key pair that is distinct per `version`."""
    authority = trustme.CA()
    leaf = authority.issue_cert("exporter.example", key_type=trustme.KeyType.RSA)
    public, private = leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()
    ca = authority.cert_pem.bytes()
    key = serialization.load_pem_private_key(private, None)
    certificate, ca_certificate = x509.load_pem_x509_certificates(public + ca)
    pem_text = (public + private).decode()

    def build_pfx(pfx_key, encryption):
        return pkcs12.serialize_key_and_certificates(
            None, pfx_key, certificate, [ca_certificate], encryption
        )

    return {
        "pem": public + private,
        "pem_key_first": private + public,
        "pem_ca_first": ca + public + private,
        "pem_bom_crlf": pem_text.replace("\n", "\r\n").encode("utf-8-sig"),
        "pem_bag_attributes": b"Bag Attributes\n    localKeyID: 01\n" + public + private,
        "pfx": build_pfx(key, NO_PASSWORD),
        "pem_utf16": pem_text.encode("utf-16"),
        "pem_encrypted": public + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, PASSWORD),
        "pem_encrypted_pkcs1": public
        + key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, PASSWORD),
        "pem_truncated": (public + private)[:-100],
        "certificate_only": public,
        "key_only": private,
        "key_mismatch": ca + private,
        "der": certificate.public_bytes(Encoding.DER),
        "p7b": pkcs7.serialize_certificates([certificate], Encoding.PEM),
        "pfx_password": build_pfx(key, PASSWORD),
        "pfx_without_key": build_pfx(None, NO_PASSWORD),
        "empty": b"",
    }


def rotate_credential(graph, tenant_id, path, form, version):
    """Replace the app's credential, and write the new one to `path`."""
    if form in {"client_secret", "federated_token"}:
        path.write_text(f"\ufeffvalue-{version}\r\n")
        graph.update_tenant(tenant_id, **{form: f"value-{version}"})
    else:
        files = build_certificate_files(version)
        path.write_bytes(files[form])
        graph.update_tenant(tenant_id, certificate=files["certificate_only"])


@pytest.mark.parametrize(
    ("form", "setting_name", "expected_kind"),
    [
        ("client_secret", "client_secret_file", "secret"),
        ("federated_token", "federated_token_file", "federated"),
        *(
            (form, "client_certificate", "certificate")
            for form in (
                "pem",
                "pem_key_first",
                "pem_ca_first",
                "pem_bom_crlf",
                "pem_bag_attributes",
                "pfx",
            )
        ),
    ],
)
def test_credential_file_authenticates_and_can_be_rotated(
    graph, session, tmp_path, form, setting_name, expected_kind
):
    tenant_id, path = add_tenant(graph), tmp_path / "credential"
    client = create_client(graph, session, tenant_id, **{setting_name: path})
    rotate_credential(graph, tenant_id, path, form, 1)
    get_page(client)
    rotate_credential(graph, tenant_id, path, form, 2)
    graph.revoke_tokens(tenant_id)
    get_error(client, TokenRejectedError)
    get_page(client)
    kinds = {request.credential_kind for request in graph.get_requests(login=True)}
    assert kinds - {None} == {expected_kind}


@pytest.mark.parametrize(
    ("form", "problem"),
    [
        ("pem_utf16", "is neither PEM nor PFX"),
        ("pem_encrypted", "has an encrypted private key"),
        ("pem_encrypted_pkcs1", "has an encrypted private key"),
        ("pem_truncated", "has no valid private key"),
        ("certificate_only", "has no valid private key"),
        ("key_only", "has no valid certificate"),
        ("key_mismatch", "has no certificate that matches its private key"),
        ("der", "is neither PEM nor PFX"),
        ("p7b", "has no valid private key"),
        ("pfx_password", "has a password"),
        ("pfx_without_key", "has no RSA or EC private key"),
        ("empty", "is empty"),
    ],
)
def test_unusable_certificate_file_names_expected_form(graph, session, tmp_path, form, problem):
    (path := tmp_path / "certificate").write_bytes(build_certificate_files(1)[form])
    message = str(get_error(create_client(graph, session, client_certificate=path)))
    assert message.startswith("client_certificate ")
    assert problem in message
    assert "It must be a PEM file" in message


@pytest.mark.parametrize("setting_name", ["client_secret_file", "federated_token_file"])
@pytest.mark.parametrize(
    "content",
    [b"", b"\r\n", b"hunter2\nhunter3\n", "hunter2".encode("utf-16"), "hunter2".encode("utf-16le")],
)
def test_unusable_text_file_names_expected_form(graph, session, tmp_path, setting_name, content):
    (path := tmp_path / "credential").write_bytes(content)
    message = str(get_error(create_client(graph, session, **{setting_name: path})))
    assert message.startswith(setting_name)
    assert "one line of UTF-8 text" in message
    assert "hunter" not in message
    assert not graph.get_requests(login=True)


def test_missing_file_fails_without_its_path_until_it_exists(graph, session, tmp_path):
    path = tmp_path / "pasted-secret"
    client = create_client(graph, session, client_secret_file=path)
    assert str(get_error(client)) == (
        "client_secret_file must be the path of a readable file (No such file or directory)"
    )
    path.write_text(CLIENT_SECRET)
    get_page(client)
