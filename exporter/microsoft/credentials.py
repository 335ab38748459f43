"""Reads a tenant's credential, and converts it to MSAL's `client_credential`.

No message contains the path of a credential file, since users paste secrets into path settings.
"""

from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import pkcs12

from exporter.microsoft.errors import AccessDeniedError
from exporter.microsoft.tenant import Tenant


def read_credential(tenant: Tenant) -> bytes:
    """Return the content of the credential's file, or the setting's own value."""
    if not isinstance(tenant.credential, Path):
        return tenant.credential.encode()
    try:
        return tenant.credential.read_bytes()
    except OSError as error:
        raise AccessDeniedError(
            f"{tenant.credential_kind} must be the path of a readable file ({error.strerror})"
        ) from None


def build_client_credential(credential_kind: str, content: bytes) -> object:
    """Raises `AccessDeniedError`, with the expected form, if `content` is not valid."""
    if credential_kind == "client_certificate":
        return _build_certificate_credential(content)
    if credential_kind == "federated_token_file":
        assertion = _decode_line(content, credential_kind, "token")
        return {"client_assertion": lambda: assertion}
    return _decode_line(content, credential_kind, "secret's value")


def _decode_line(content: bytes, setting_name: str, description: str) -> str:
    with suppress(UnicodeDecodeError):
        line = content.decode("utf-8-sig").strip()
        if line and line.isprintable():
            return line
    raise AccessDeniedError(
        f"{setting_name} {'has the wrong format' if content.strip() else 'is empty'}. "
        f"It must contain only the {description}, as one line of UTF-8 text (not UTF-16)"
    )


def _build_certificate_credential(content: bytes) -> dict[str, str]:
    key, certificates = _load_pem(content) if b"-----BEGIN" in content else _load_pfx(content)
    if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise _build_certificate_error("has no RSA or EC private key")
    # MSAL takes the thumbprint from the first certificate that it is given, even if that is a CA.
    for certificate in certificates:
        with suppress(ValueError, UnsupportedAlgorithm):
            if certificate.public_key() == key.public_key():
                pem = serialization.Encoding.PEM
                key_pem = key.private_bytes(
                    pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
                )
                return {
                    "private_key": key_pem.decode(),
                    "public_certificate": certificate.public_bytes(pem).decode(),
                }
    raise _build_certificate_error("has no certificate that matches its private key")


def _load_pem(content: bytes) -> tuple[PrivateKeyTypes, list[x509.Certificate]]:
    try:
        key = serialization.load_pem_private_key(content, password=None)
    except TypeError:
        raise _build_certificate_error("has an encrypted private key") from None
    except ValueError, UnsupportedAlgorithm:
        raise _build_certificate_error("has no valid private key") from None
    try:
        return key, x509.load_pem_x509_certificates(content)
    except ValueError:
        raise _build_certificate_error("has no valid certificate") from None


def _load_pfx(content: bytes) -> tuple[PrivateKeyTypes | None, list[x509.Certificate]]:
    try:
        key, certificate, chain = pkcs12.load_key_and_certificates(content, password=None)
    except ValueError, UnsupportedAlgorithm:
        problem = "has a password, or is neither PEM nor PFX" if content else "is empty"
        raise _build_certificate_error(problem) from None
    return key, [certificate, *chain] if certificate else chain


def _build_certificate_error(problem: str) -> AccessDeniedError:
    return AccessDeniedError(
        f"client_certificate {problem}. It must be a PEM file (ASCII text) with the certificate "
        "and its unencrypted private key, or a PFX file without a password"
    )
