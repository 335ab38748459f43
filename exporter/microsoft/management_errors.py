"""Classifies the Management Activity API's errors, by code first: throttling arrives as a 403."""

import re
from collections.abc import Mapping

import msgspec

from exporter.microsoft.errors import (
    AccessDeniedError,
    AccessPausedError,
    BadRequestError,
    RetentionError,
    ServiceError,
    ThrottledError,
    TokenRejectedError,
    TransientError,
)
from exporter.microsoft.graph_errors import PERMISSION_REMEDY
from exporter.microsoft.headers import parse_http_date, parse_retry_after
from exporter.microsoft.service_text import extract_page_text, normalize_service_text
from exporter.time_range import DAY_SECONDS

RETENTION_SECONDS = 7 * DAY_SECONDS
RETENTION_MARGIN_SECONDS = 300
"""Listings stay this far inside the retention, because a request may wait before it is sent."""
START_INTERVAL_SECONDS = 900


class SubscriptionMissingError(AccessDeniedError):
    """The app has no subscription to the content type."""


class SubscriptionDisabledError(AccessDeniedError):
    """The subscription was stopped, or was disabled by an administrator."""


class AlreadySubscribedError(ServiceError):
    """The subscription that was to be started is enabled."""


class StartThrottledError(AccessPausedError):
    """The app has started a subscription within `START_INTERVAL_SECONDS`."""


class StaleLinkError(ServiceError):
    """A `NextPageUri` or `contentUri` is not valid. A new listing may return another."""


class BlobExpiredError(ServiceError):
    """The blob's records are lost."""


_TENANT_REMEDY = "Check that tenant, cloud and management_url belong together"
_AUDITING_REMEDY = (
    "Auditing is off in the tenant: turn it on in Microsoft Purview, or with "
    "`Set-AdminAuditLogConfig -UnifiedAuditLogIngestionEnabled $true`; that takes up to 60 minutes"
)
_RULES_BY_CODE: dict[str, tuple[type[ServiceError], str]] = {
    "AF10001": (AccessDeniedError, PERMISSION_REMEDY),
    **dict.fromkeys(("AF20001", "AF20002", "AF20020"), (AccessDeniedError, "")),
    **dict.fromkeys(("AF20010", "AF20011", "AF20013"), (AccessDeniedError, _TENANT_REMEDY)),
    "AF20012": (AccessDeniedError, ""),
    "AF20022": (SubscriptionMissingError, ""),
    "AF20023": (SubscriptionDisabledError, ""),
    "AF20024": (AlreadySubscribedError, ""),
    **dict.fromkeys(("AF20031", "AF20050", "AF20052"), (StaleLinkError, "")),
    "AF20051": (BlobExpiredError, ""),
    **dict.fromkeys(("AF50000", "AF50005", "AF50006"), (TransientError, "")),
}
_CLASSES_BY_STATUS: dict[int, type[ServiceError]] = {
    400: BadRequestError,
    401: TokenRejectedError,
    403: AccessDeniedError,
    408: TransientError,
    **dict.fromkeys(range(500, 600), TransientError),
}


class _ErrorDetail(msgspec.Struct):
    code: str | int | None = None
    message: str | None = None


class _ErrorBody(msgspec.Struct):
    error: _ErrorDetail


def classify_management_error(
    status_code: int, headers: Mapping[str, str], body: bytes, permission: str
) -> ServiceError:
    """Return the error for a response other than 200. `permission` is what the URL requires."""
    code, text = _parse_error_body(body if status_code >= 400 else b"")
    prefix = f"the Management Activity API returned {status_code}"
    # A content id would make the messages of one cause differ.
    message = normalize_service_text(re.sub(r"\d{17,}\$[\w$]+", "<id>", f"{prefix} {code} {text}"))

    if code == "429" and (wait_seconds := _parse_start_wait(text)) is not None:
        error = StartThrottledError(
            "the subscription is not started yet, because Microsoft accepts one start in 15 "
            "minutes; the start is retried then",
            wait_seconds,
        )
        error.status_code = status_code
        return error
    if code in _RULES_BY_CODE:
        error_class, remedy = _RULES_BY_CODE[code]
        remedy = remedy.format(permission=permission)
        return error_class(f"{message}. {remedy}" if remedy else message, status_code)
    if code in {"AF20030", "AF20055"} and (now := parse_http_date(headers.get("Date", ""))):
        retention_start = now - RETENTION_SECONDS + RETENTION_MARGIN_SECONDS
        return RetentionError(message, status_code, retention_start)
    if code in {"AF429", "429"} or status_code in {429, 503}:
        return ThrottledError(message, status_code, parse_retry_after(headers))
    if re.search(r"(?is)\btenant\b.{0,100}does not exist", f"{code} {text}"):
        return AccessDeniedError(f"{message}. {_AUDITING_REMEDY}", status_code)
    return _CLASSES_BY_STATUS.get(status_code, ServiceError)(message, status_code)


def _parse_error_body(body: bytes) -> tuple[str, str]:
    """Return the code and the message. In a body of another shape, the code is searched for."""
    try:
        detail = msgspec.json.decode(body, type=_ErrorBody).error
    except ValueError:
        text = extract_page_text(body.decode(errors="replace"))
        match = re.search(r"\bAF\d{3,5}\b", text)
        return match[0] if match else "", text
    return str(detail.code or ""), detail.message or ""


def _parse_start_wait(text: str) -> int | None:
    """Return the seconds of a wait such as `8m 46s`, or None if `text` has none."""
    parts = re.findall(r"\b(\d{1,4})([ms])\b", text)
    seconds = sum(int(amount) * (60 if unit == "m" else 1) for amount, unit in parts)
    return min(seconds, START_INTERVAL_SECONDS) + 1 if parts else None
