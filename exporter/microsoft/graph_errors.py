"""Classifies Graph's error responses. A message has a remedy only if the response identifies it."""

import re
from collections.abc import Container, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from exporter.microsoft.errors import (
    AccessDeniedError,
    BadRequestError,
    LicenseCheckError,
    RetentionError,
    ServiceError,
    ThrottledError,
    TokenRejectedError,
    TransientError,
    sanitize_text,
)
from exporter.microsoft.headers import parse_retry_after
from exporter.microsoft.service_text import extract_page_text, normalize_service_text


class _Rule(NamedTuple):
    status_codes: Container[int]
    pattern: str
    """Searched in the error's code and message, ignoring case."""
    error_class: type[ServiceError]
    remedy: str = ""


PERMISSION_REMEDY = "Grant the app {permission} (application), with admin consent"
_RULES = (  # The first match applies.
    _Rule(
        {401},
        "principal-less",
        AccessDeniedError,
        "Create a service principal for the app 8bd644d1-64a1-4d4b-ae52-2e0cbf64e373; "
        "it can take hours to work",
    ),
    _Rule(
        {403},
        "NonPremium",
        LicenseCheckError,
        "The tenant needs an Entra ID P1 or P2 licence. If it has one, grant the app the optional "
        "Directory.Read.All, without which Graph's licence check fails intermittently",
    ),
    _Rule(
        {401, 403},
        "Account is not provisioned",
        AccessDeniedError,
        "Microsoft Defender is not licensed or not set up in the tenant",
    ),
    _Rule(
        {401, 403},
        "not licensed",
        AccessDeniedError,
        "The tenant needs a licence for this source",
    ),
    _Rule(
        {400, 401, 403},
        "not applicable to target tenant",
        AccessDeniedError,
        "The tenant needs an Intune licence",
    ),
    # Intune reports a missing permission as a 401, with its own error nested in the message.
    _Rule({401}, r"ErrorCode\W+Forbidden", AccessDeniedError, PERMISSION_REMEDY),
    _Rule(
        {401, 403},
        "Authorization_RequestDenied|Insufficient privileges|PermissionMissing|scopes are missing"
        "|Missing (application roles|role permissions)|must have one of the following"
        "|does not have (the )?required .{0,30}permission",
        AccessDeniedError,
        PERMISSION_REMEDY,
    ),
    _Rule(
        {401},
        "Invalid audience|InvalidCloudInstance",
        TokenRejectedError,
        "Check that cloud and api_url are the tenant's",
    ),
    _Rule({401}, "", TokenRejectedError),
    _Rule({403}, "", AccessDeniedError),
    _Rule({400}, "", BadRequestError),
    _Rule({206}, "", TransientError, "Part of the data is missing"),
    _Rule(
        range(300, 400),
        "",
        ServiceError,
        "Redirects are refused, so that the token is sent only to api_url",
    ),
    _Rule(range(500, 600), "", TransientError),
)


class _ErrorDetail(msgspec.Struct):
    code: str | None = None
    message: str | None = None
    inner_error: dict[str, object] | None = msgspec.field(default=None, name="innerError")


class _ErrorBody(msgspec.Struct):
    error: _ErrorDetail


def classify_graph_error(
    status_code: int, headers: Mapping[str, str], body: bytes, permission: str
) -> ServiceError:
    """Return the error for a response other than 200. `permission` is what the URL requires."""
    try:
        detail = msgspec.json.decode(body, type=_ErrorBody).error
    except ValueError:
        # Below 400, the body may contain records.
        page_text = extract_page_text(body.decode(errors="replace")) if status_code >= 400 else ""
        detail = _ErrorDetail(message=page_text)
    text = f"{detail.code or ''} {detail.message or headers.get('Warning', '')}"
    request_id = (detail.inner_error or {}).get("request-id") or headers.get("request-id")
    message = normalize_service_text(f"Graph returned {status_code} {text}")
    suffix = f" (request-id {sanitize_text(str(request_id), 40)})" if request_id else ""

    if status_code in {429, 503}:
        return ThrottledError(message + suffix, status_code, parse_retry_after(headers))
    if status_code == 400 and (retention_start := _parse_retention_start(text)):
        return RetentionError(message + suffix, status_code, retention_start)
    for rule in _RULES:
        if status_code in rule.status_codes and re.search(rule.pattern, text, re.IGNORECASE):
            if rule.remedy:
                message += f". {rule.remedy.format(permission=permission)}"
            return rule.error_class(message + suffix, status_code)
    return ServiceError(message + suffix, status_code)


def _parse_retention_start(text: str) -> int | None:
    pattern = r"Minimum allowed time for \w+ is (\d+)/(\d+)/(\d{4}) (\d+):(\d+):(\d+)\s([AP])M"
    with suppress(ValueError):
        if match := re.search(pattern, text):
            month, day, year, hour, minute, second = map(int, match.groups()[:6])
            hour = hour % 12 + (12 if match[7] == "P" else 0)
            return int(datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp())
    return None
