"""The built-in sources and their quotas, and the mapping from a `sources` entry to a spec."""

import re
from dataclasses import replace
from typing import Any

from msgspec import structs

from exporter.settings.entries import UNLIMITED_RETENTION_DAYS, Entry
from exporter.settings.parsers import Rate, suggest_name
from exporter.sources.base import Identity, Quota, SourceSpec
from exporter.sources.management_activity import MANAGEMENT_SPECS
from exporter.sources.odata import ODataSourceSpec

QUOTAS = {
    quota.group: quota
    for quota in (
        Quota("reports", Rate(5, 10), app_rate=Rate(122, 10)),
        Quota("protection", Rate(1, 1)),
        Quota("security", Rate(150, 60)),
        Quota("intune", Rate(1000, 20)),
        Quota("traces", Rate(100, 300)),
        Quota("announcements", Rate(800, 3600)),  # Even pacing also meets 240 per minute.
        Quota("network", Rate(150, 60)),  # Undocumented; a 429 lowers the rate.
    )
}

_SIGNINS = ODataSourceSpec(
    name="signins",
    path="auditLogs/signIns",
    time_field="createdDateTime",
    quota=QUOTAS["reports"],
    identity=Identity(
        version_fields=(
            "status.errorCode",
            "riskState",
            "riskDetail",
            "riskLevelAggregated",
            "riskLevelDuringSignIn",
            "riskEventTypes_v2",
            "authenticationRequirement",
            "conditionalAccessStatus",
        ),
        raw_version_fields=("authenticationDetails",),
    ),
    format_1_identity=Identity(
        version_fields=("status.errorCode", "riskState", "riskLevelAggregated")
    ),
    permission="AuditLog.Read.All",
)
_ALERTS = ODataSourceSpec(
    name="alerts",
    path="security/alerts_v2",
    time_field="lastUpdateDateTime",
    quota=QUOTAS["security"],
    retention_days=180,
    has_mutable_timestamp=True,
    permission="SecurityAlert.Read.All",
)
_SERVICE_HEALTH_ISSUES = ODataSourceSpec(
    name="service_health_issues",
    path="admin/serviceAnnouncement/issues",
    time_field="lastModifiedDateTime",
    quota=QUOTAS["announcements"],
    uses_page_size_header=True,
    # The retention is undocumented, so older time is read, but an empty page proves nothing.
    retention_days=UNLIMITED_RETENTION_DAYS,
    min_retention_days=30,
    has_mutable_timestamp=True,
    permission="ServiceHealth.Read.All",
)


def _build_signins_spec(name: str, event_type: str) -> ODataSourceSpec:
    condition = f"signInEventTypes/any(t: t eq '{event_type}')"
    return replace(_SIGNINS, name=name, api_version="beta", filter=condition)


_ODATA_SPECS = {
    spec.name: spec
    for spec in (
        _SIGNINS,
        _build_signins_spec("signins_noninteractive", "nonInteractiveUser"),
        _build_signins_spec("signins_service_principal", "servicePrincipal"),
        _build_signins_spec("signins_managed_identity", "managedIdentity"),
        ODataSourceSpec(
            name="directory_audits",
            path="auditLogs/directoryAudits",
            time_field="activityDateTime",
            quota=QUOTAS["reports"],
            permission="AuditLog.Read.All",
        ),
        ODataSourceSpec(
            name="provisioning",
            path="auditLogs/provisioning",
            time_field="activityDateTime",
            quota=QUOTAS["reports"],
            operators=("gt", "lt"),
            permission=_SIGNINS.permission,
        ),
        ODataSourceSpec(
            name="risk_detections",
            path="identityProtection/riskDetections",
            time_field="lastUpdatedDateTime",
            quota=QUOTAS["protection"],
            page_size=500,
            retention_days=90,
            min_retention_days=30,
            has_mutable_timestamp=True,
            permission="IdentityRiskEvent.Read.All",
        ),
        _ALERTS,
        replace(
            _ALERTS,
            name="incidents",
            path="security/incidents",
            page_size=50,
            permission="SecurityIncident.Read.All",
        ),
        ODataSourceSpec(
            name="intune_audits",
            path="deviceManagement/auditEvents",
            time_field="activityDateTime",
            quota=QUOTAS["intune"],
            retention_days=730,
            permission="DeviceManagementApps.Read.All",
        ),
        ODataSourceSpec(
            name="message_traces",
            path="admin/exchange/tracing/messageTraces",
            time_field="receivedDateTime",
            quota=QUOTAS["traces"],
            identity=Identity(version_fields=("recipientAddress", "status")),
            page_size=5000,
            # Graph rejects a start more than 90 days ago, and a query may wait for quota.
            retention_days=89,
            permission="ExchangeMessageTrace.Read.All",
        ),
        ODataSourceSpec(
            name="risky_users",
            path="identityProtection/riskyUsers",
            time_field="riskLastUpdatedDateTime",
            quota=QUOTAS["protection"],
            operators=("gt", "le"),
            page_size=500,
            retention_days=UNLIMITED_RETENTION_DAYS,
            has_mutable_timestamp=True,
            permission="IdentityRiskyUser.Read.All",
        ),
        ODataSourceSpec(
            name="service_principal_risk_detections",
            path="identityProtection/servicePrincipalRiskDetections",
            time_field="detectedDateTime",
            quota=QUOTAS["protection"],
            identity=Identity(version_fields=("lastUpdatedDateTime",)),
            page_size=500,
            retention_days=90,
            min_retention_days=30,
            permission="IdentityRiskEvent.Read.All",
        ),
        ODataSourceSpec(
            name="security_attribute_audits",
            path="auditLogs/customSecurityAttributeAudits",
            api_version="beta",
            time_field="activityDateTime",
            quota=QUOTAS["reports"],
            page_size=100,
            permission="CustomSecAttributeAuditLogs.Read.All",
        ),
        _SERVICE_HEALTH_ISSUES,
        replace(
            _SERVICE_HEALTH_ISSUES,
            name="service_messages",
            path="admin/serviceAnnouncement/messages",
            permission="ServiceMessage.Read.All",
        ),
        ODataSourceSpec(
            name="network_traffic",
            path="networkAccess/logs/traffic",
            api_version="beta",
            time_field="createdDateTime",
            quota=QUOTAS["network"],
            identity=Identity("transactionId"),
            operators=("ge", "lt"),
            permission="NetworkAccess-Reports.Read.All",
        ),
    )
}
CATALOG: dict[str, SourceSpec] = {**_ODATA_SPECS, **MANAGEMENT_SPECS}

_SPEC_FIELDS_BY_ENTRY_KEY = {
    "name": "name",
    "path": "path",
    "api_version": "api_version",
    "time_field": "time_field",
    "operators": "operators",
    "page_size": "page_size",
    "page_size_header": "uses_page_size_header",
    "days_kept": "retention_days",
    "moves": "has_mutable_timestamp",
}


def build_source_spec(entry: Entry) -> SourceSpec:
    """Build the spec that an entry of the `sources` setting describes. Raises `ValueError`."""
    if entry.keys() == {"name"} and entry["name"] in CATALOG:
        return CATALOG[entry["name"]]
    base = _get_base_spec(entry)
    changes: dict[str, Any] = {
        field: entry[key] for key, field in _SPEC_FIELDS_BY_ENTRY_KEY.items() if key in entry
    }
    quota_group = entry.get("quota", base.quota.group)
    if quota_group not in QUOTAS:
        raise ValueError(f"has {entry['name']}, whose quota must be one of {', '.join(QUOTAS)}")
    conditions = [base.filter, _parenthesize_condition(entry.get("filter", ""))]
    spec = replace(
        base,
        quota=QUOTAS[quota_group],
        filter=" and ".join(filter(None, conditions)),
        identity=_override_identity(base.identity, entry),
        format_1_identity=base.format_1_identity
        and _override_identity(base.format_1_identity, entry),
        **changes,
    )
    if [operator[0] for operator in spec.operators] != ["g", "l"]:
        raise ValueError(f"has {spec.name}, whose operators must be ge or gt, then le or lt")
    return spec


def _get_base_spec(entry: Entry) -> ODataSourceSpec:
    base_name: str = entry.get("base") or entry["name"]
    if base_name in _ODATA_SPECS:
        return _ODATA_SPECS[base_name]
    if base_name in CATALOG:
        raise ValueError(f"has {entry['name']}, but {base_name} takes no options and is no base")
    if "base" not in entry and {"path", "time_field"} <= entry.keys():
        return ODataSourceSpec(
            name=base_name,
            path=entry["path"],
            time_field=entry["time_field"],
            quota=QUOTAS["reports"],
        )
    hint = suggest_name(base_name, CATALOG) or f"; use one of {', '.join(CATALOG)}"
    if len(entry) > 1 and "base" not in entry:
        hint = "; a custom source needs a base, or a path and a time_field"
    raise ValueError(f"names the unknown source {base_name!r}{hint}")


def _override_identity(identity: Identity, entry: Entry) -> Identity:
    id_field = entry.get("id_field", identity.id_field)
    if "version_fields" in entry:
        return Identity(id_field, entry["version_fields"])
    return structs.replace(identity, id_field=id_field)


def _parenthesize_condition(condition: str) -> str:
    """Keep an `or` from escaping the time filter that `condition` is joined to."""
    return f"({condition})" if re.search(r"\bor\b", condition, re.IGNORECASE) else condition
