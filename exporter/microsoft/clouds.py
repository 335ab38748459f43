"""The endpoints of each national cloud."""

from typing import Literal, NamedTuple

type ApiName = Literal["graph", "management"]
"""Microsoft Graph, or the Office 365 Management Activity API."""


class Cloud(NamedTuple):
    api_url: str
    login_url: str
    management_url: str
    unsupported_sources: tuple[str, ...] = ()
    """Names of the built-in sources that Microsoft documents as unavailable in this cloud."""


_US_LOGIN_URL = "https://login.microsoftonline.us"
_GLOBAL_URLS = "https://graph.microsoft.com", "https://login.microsoftonline.com"
CLOUDS = {
    "global": Cloud(*_GLOBAL_URLS, "https://manage.office.com"),
    "gcc": Cloud(*_GLOBAL_URLS, "https://manage-gcc.office.com"),
    "usgov": Cloud(
        "https://graph.microsoft.us",
        _US_LOGIN_URL,
        "https://manage.office365.us",
        ("message_traces",),
    ),
    "usgov-dod": Cloud(
        "https://dod-graph.microsoft.us",
        _US_LOGIN_URL,
        "https://manage.protection.apps.mil",
        ("message_traces",),
    ),
    "china": Cloud(
        "https://microsoftgraph.chinacloudapi.cn",
        "https://login.chinacloudapi.cn",
        "https://manage.office365.cn",
        (
            "message_traces",
            "risk_detections",
            "alerts",
            "incidents",
            "risky_users",
            "service_principal_risk_detections",
            "network_traffic",
        ),
    ),
}
