"""Microsoft's behavior for each source, defined independently of the exporter's own catalog."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Source:
    name: str
    path: str
    template_name: str  # a key of templates.json
    time_field: str
    roles: tuple[str, ...]
    license: str | None
    retention_days: int
    quota_group: str
    operators: tuple[str, ...] = ("ge", "le")
    max_top: int = 1000
    clamps_top: bool = False  # otherwise a $top above max_top gets 400
    min_top: int = 1  # a smaller $top is raised to this
    event_type: str | None = None
    has_hidden_filter_time: bool = False  # displays whole seconds, but filters on a finer time
    has_mutable_timestamp: bool = False  # an update changes the time field; pages by $skip
    ignores_orderby: bool = False  # otherwise $orderby gets 400
    reports_retention: bool = False  # an expired range gets 400 instead of an empty page
    max_range_days: int | None = None  # requires two past bounds, at most this far apart
    recipient_count: int = 1  # records that share one id and one timestamp
    id_field: str = "id"
    is_beta_only: bool = False
    # Set if `Prefer: odata.maxpagesize` selects the page size. $top then caps the whole result.
    default_page_size: int | None = None
    content_type: str | None = None  # only for the Management Activity API


_SIGNINS = Source(
    "signins", "auditLogs/signIns", "signin", "createdDateTime",
    ("AuditLog.Read.All",), "P1", 30, "reports",
    operators=("eq", "ge", "le"), clamps_top=True, event_type="interactiveUser",
    has_hidden_filter_time=True,
)  # fmt: skip

_SERVICE_HEALTH_ISSUES = Source(
    "service_health_issues", "admin/serviceAnnouncement/issues", "service_issue",
    "lastModifiedDateTime", ("ServiceHealth.Read.All",), None, 30, "announcements",
    has_mutable_timestamp=True, default_page_size=100,
)  # fmt: skip

_GRAPH_SOURCES = [
    _SIGNINS,
    replace(_SIGNINS, name="signins_noninteractive", event_type="nonInteractiveUser"),
    replace(_SIGNINS, name="signins_service_principal", event_type="servicePrincipal"),
    replace(_SIGNINS, name="signins_managed_identity", event_type="managedIdentity"),
    Source(
        "directory_audits", "auditLogs/directoryAudits", "directory_audit", "activityDateTime",
        ("AuditLog.Read.All",), None, 30, "reports",
        operators=("eq", "ge", "le"), clamps_top=True, min_top=5, reports_retention=True,
    ),
    Source(
        "provisioning", "auditLogs/provisioning", "provisioning", "activityDateTime",
        _SIGNINS.roles, "P1", 30, "reports", operators=("eq", "gt", "lt"),
    ),
    Source(
        "risk_detections", "identityProtection/riskDetections", "risk", "lastUpdatedDateTime",
        ("IdentityRiskEvent.Read.All",), "P1", 30, "protection",
        max_top=500, has_mutable_timestamp=True,
    ),
    Source(
        "alerts", "security/alerts_v2", "alert", "lastUpdateDateTime",
        ("SecurityAlert.Read.All",), "Defender", 180, "security",
        clamps_top=True, has_mutable_timestamp=True, ignores_orderby=True,
    ),
    Source(
        "incidents", "security/incidents", "incident", "lastUpdateDateTime",
        ("SecurityIncident.Read.All",), "Defender", 180, "security",
        max_top=50, has_mutable_timestamp=True, ignores_orderby=True,
    ),
    Source(
        "intune_audits", "deviceManagement/auditEvents", "intune_audit", "activityDateTime",
        ("DeviceManagementApps.Read.All",), "Intune", 730, "intune",
    ),
    Source(
        "message_traces", "admin/exchange/tracing/messageTraces", "trace", "receivedDateTime",
        ("ExchangeMessageTrace.Read.All",), "Exchange", 90, "traces",
        max_top=5000, max_range_days=10, recipient_count=2,
    ),
    Source(
        "risky_users", "identityProtection/riskyUsers", "risky_user", "riskLastUpdatedDateTime",
        ("IdentityRiskyUser.Read.All",), "P2", 36_500, "protection",
        operators=("gt", "le"), max_top=500, has_mutable_timestamp=True,
    ),
    Source(
        "service_principal_risk_detections", "identityProtection/servicePrincipalRiskDetections",
        "service_principal_risk", "detectedDateTime",
        ("IdentityRiskEvent.Read.All",), "Workload ID Premium", 30, "protection", max_top=500,
    ),
    Source(
        "security_attribute_audits", "auditLogs/customSecurityAttributeAudits", "directory_audit",
        "activityDateTime", ("CustomSecAttributeAuditLogs.Read.All",), None, 30, "reports",
        operators=("eq", "ge", "le"), max_top=100, is_beta_only=True,
    ),
    _SERVICE_HEALTH_ISSUES,
    replace(
        _SERVICE_HEALTH_ISSUES, name="service_messages", path="admin/serviceAnnouncement/messages",
        template_name="service_message", roles=("ServiceMessage.Read.All",),
    ),
    Source(
        "network_traffic", "networkAccess/logs/traffic", "network_traffic", "createdDateTime",
        ("NetworkAccess-Reports.Read.All",), "Global Secure Access", 30, "network",
        operators=("gt", "ge", "lt"), id_field="transactionId", is_beta_only=True,
    ),
]  # fmt: skip

SOURCES = {source.name: source for source in _GRAPH_SOURCES}

MANAGEMENT_SOURCES = {
    name: Source(
        name, "", name, "CreationTime", (role,), None, 7, "management",
        id_field="Id", content_type=content_type,
    )
    for name, content_type, role in [
        ("m365_exchange", "Audit.Exchange", "ActivityFeed.Read"),
        ("m365_sharepoint", "Audit.SharePoint", "ActivityFeed.Read"),
        ("m365_general", "Audit.General", "ActivityFeed.Read"),
        ("m365_entra", "Audit.AzureActiveDirectory", "ActivityFeed.Read"),
        ("m365_dlp", "DLP.All", "ActivityFeed.ReadDlp"),
    ]
}  # fmt: skip

ALL_SOURCES = SOURCES | MANAGEMENT_SOURCES
