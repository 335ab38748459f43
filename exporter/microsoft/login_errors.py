"""Classifies the error responses of the login service and of managed identity endpoints."""

import re
from collections.abc import Mapping
from urllib.parse import quote_plus

import msgspec
import requests

from exporter.microsoft.errors import AccessDeniedError, LoginThrottledError, UnknownTenantError
from exporter.microsoft.headers import parse_retry_after
from exporter.microsoft.service_text import extract_page_text, normalize_service_text
from exporter.settings.parsers import GUID_PATTERN

TENANT_REMEDY = "Set tenant to the Directory (tenant) ID, or to one of the tenant's domains"

_UNKNOWN_TENANT_REMEDIES = {
    "90002": "There is no such tenant; check tenant and cloud",
    "900021": TENANT_REMEDY,
    "900023": TENANT_REMEDY,
}
_REMEDIES = {
    "7000215": "The client secret is wrong; copy its Value from the app registration",
    "7000222": "The client secret has expired; create a new one in the app registration",
    "700016": "The tenant has no app with this client_id; check both, and grant admin consent",
    **dict.fromkeys(
        ("70021", "700211", "700212", "700213"),
        "Add a federated credential for this workload to the app registration",
    ),
}
_SECRET_FIELDS = ("client_secret", "client_assertion", "X-IDENTITY-HEADER", "secret")


class _ErrorBody(msgspec.Struct):
    error: str | None = None
    error_description: str | None = None
    message: str | None = None
    """Used by the managed identity endpoint of App Service."""


def classify_login_error(
    response: requests.Response, endpoint: str, request_fields: Mapping[str, object]
) -> AccessDeniedError:
    """Return the error for a failed `response`. `request_fields` are the form and the headers."""
    text = _extract_error_text(response, request_fields)
    message = f"{endpoint} returned {response.status_code}{text and ': '}{text}"
    if retry_after_seconds := parse_retry_after(response.headers):
        return LoginThrottledError(message, retry_after_seconds)
    match = re.search(r"AADSTS(\d+)", response.text)
    code = match[1] if match and response.status_code in {400, 401} else ""
    if code in _UNKNOWN_TENANT_REMEDIES:
        return UnknownTenantError(f"{message}. {_UNKNOWN_TENANT_REMEDIES[code]}")
    remedy = _REMEDIES.get(code)
    client_secret = str(request_fields.get("client_secret"))
    if code == "7000215" and re.fullmatch(GUID_PATTERN, client_secret.lower()):
        remedy = "The client secret is a GUID, so it is the secret's ID; copy its Value instead"
    # The code also covers expired certificates and invalid federated tokens.
    if code == "700027" and re.search("not registered|key was not found", response.text):
        remedy = "Upload the certificate to the app registration"
    return AccessDeniedError(f"{message}. {remedy}" if remedy else message)


def _extract_error_text(response: requests.Response, request_fields: Mapping[str, object]) -> str:
    try:
        body = msgspec.json.decode(response.content, type=_ErrorBody)
    except ValueError:
        return extract_page_text(_redact_secrets(response.text, request_fields))
    text = body.error_description or body.message or body.error or ""
    return normalize_service_text(_redact_secrets(text, request_fields))


def _redact_secrets(text: str, request_fields: Mapping[str, object]) -> str:
    for name in _SECRET_FIELDS:
        if value := request_fields.get(name):
            secret = value.decode() if isinstance(value, bytes) else str(value)
            text = text.replace(secret, "***").replace(quote_plus(secret), "***")
    return text
