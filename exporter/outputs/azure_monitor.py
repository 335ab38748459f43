"""The shape in which Entra's diagnostic settings send a record to Event Hubs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from exporter.outputs.encoding import encode_open_object, replace_lone_surrogates

_NULL = Raw(b"null")


class _SignInStatus(Struct, rename="camel"):
    error_code: int | None = None
    failure_reason: Raw = _NULL


class _SignIn(Struct, rename="camel"):
    correlation_id: Raw = _NULL
    ip_address: Raw = _NULL
    user_display_name: Raw = _NULL
    status: _SignInStatus | None = None


class _Activity(Struct, rename="camel"):
    correlation_id: Raw = _NULL
    activity_display_name: Raw = _NULL


class Category(NamedTuple):
    name: str
    operation_name: str
    extract_members: Callable[[bytes], dict[str, object]]
    """Returns the members of the wrapper that repeat a part of the record."""


def _extract_sign_in_members(body: bytes) -> dict[str, object]:
    sign_in = msgspec.json.decode(body, type=_SignIn)
    status = sign_in.status or _SignInStatus()
    return {
        "resultType": _NULL if status.error_code is None else str(status.error_code),
        "resultDescription": status.failure_reason if status.error_code else _NULL,
        "callerIpAddress": sign_in.ip_address,
        "correlationId": sign_in.correlation_id,
        "identity": sign_in.user_display_name,
    }


def _extract_activity_members(body: bytes) -> dict[str, object]:
    activity = msgspec.json.decode(body, type=_Activity)
    return {
        "operationName": activity.activity_display_name,
        "correlationId": activity.correlation_id,
    }


CATEGORIES = {
    source_name: Category(name, "Sign-in activity", _extract_sign_in_members)
    for source_name, name in {
        "signins": "SignInLogs",
        "signins_noninteractive": "NonInteractiveUserSignInLogs",
        "signins_service_principal": "ServicePrincipalSignInLogs",
        "signins_managed_identity": "ManagedIdentitySignInLogs",
    }.items()
} | {
    source_name: Category(name, operation_name, _extract_activity_members)
    for source_name, (name, operation_name) in {
        "directory_audits": ("AuditLogs", "Audit activity"),
        "security_attribute_audits": ("CustomSecurityAttributeAuditLogs", "Audit activity"),
        "provisioning": ("ProvisioningLogs", "Provisioning activity"),
        "risk_detections": ("UserRiskEvents", "User Risk Detection"),
        "risky_users": ("RiskyUsers", "Risky user"),
        "service_principal_risk_detections": (
            "ServicePrincipalRiskEvents",
            "Service Principal Risk Detection",
        ),
        "network_traffic": ("NetworkAccessTrafficLogs", "Network access traffic"),
    }.items()
}
"""By built-in source name. Diagnostic settings do not export the other sources."""


def wrap_records(
    category: Category, tenant_id: str, timestamps: Iterable[bytes], bodies: Iterable[bytes]
) -> list[bytes]:
    feed_members = encode_open_object(
        {
            "resourceId": f"/tenants/{tenant_id}/providers/Microsoft.aadiam",
            "tenantId": tenant_id,
            "category": category.name,
            "operationVersion": "1.0",
            "Level": 4,
        },
        "properties",
    ).removeprefix(b"{")
    return [
        b'{"time":"%b",%b,%b%b}' % (timestamp, _encode_members(category, body), feed_members, body)
        for timestamp, body in zip(timestamps, bodies, strict=True)
    ]


def _encode_members(category: Category, body: bytes) -> bytes:
    try:
        extracted = category.extract_members(replace_lone_surrogates(body))
    except msgspec.DecodeError, RecursionError:  # A field has an unexpected type.
        extracted = {}
    members = {key: value for key, value in extracted.items() if value != _NULL}
    return msgspec.json.encode({"operationName": category.operation_name, **members})[1:-1]
