"""The HTTP session that a process uses for the APIs and for the login service."""

import os
import ssl
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from requests.utils import select_proxy
from urllib3 import ProxyManager

from exporter.microsoft.connection import POOL_CLASSES
from exporter.microsoft.download_limiter import DownloadLimiter
from exporter.microsoft.errors import LoginThrottledError
from exporter.microsoft.proxy import parse_proxy_url

MAX_CONNECT_SECONDS = 30
MAX_IDLE_CONNECTIONS = 1000

type TenantKey = tuple[str, str]
"""`(login_url, tenant_id)`."""


class HttpSession(requests.Session):
    """Sets the timeout and the CA file on each request, and follows no redirect.

    Both must be set per request: MSAL ignores its own options when it is given an HTTP client, and
    `REQUESTS_CA_BUNDLE` would override the session's `verify`.
    """

    def __init__(self, timeout_seconds: float, ca_bundle: Path | None) -> None:
        super().__init__()
        self.tenant_guids: dict[TenantKey, str] = {}
        """The results of discovery."""
        self.login_pauses: dict[TenantKey, tuple[float, LoginThrottledError]] = {}
        """The monotonic time at which a tenant's `Retry-After` ends, and the error that set it."""
        self.download_limiter = DownloadLimiter()
        system_ca = os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile
        self._request_options: dict[str, Any] = {
            "timeout": (min(timeout_seconds, MAX_CONNECT_SECONDS), timeout_seconds),
            "verify": str(ca_bundle) if ca_bundle else system_ca or True,
        }
        adapter = _Adapter(pool_maxsize=MAX_IDLE_CONNECTIONS)
        self.mount("https://", adapter)
        self.mount("http://", adapter)  # Managed identity endpoints have no TLS.

    def request(self, *args: Any, **options: Any) -> requests.Response:
        return super().request(*args, **options | self._request_options)

    def open_stream(self, method: str, url: str, headers: dict[str, str]) -> requests.Response:
        """Send a request without a body, and leave the response's body unread.

        Unlike `get`, it spends no time on cookies and .netrc, and sends neither.
        """
        request = requests.PreparedRequest()
        request.prepare_method(method)
        request.prepare_url(url, params=None)
        request.prepare_headers(headers)
        request.prepare_content_length(None)
        return self.send(request, stream=True, **self._request_options)

    def get_redirect_target(self, resp: requests.Response) -> None:
        """With only `allow_redirects` off, requests would still read a redirect's whole body."""


class _Adapter(HTTPAdapter):
    """Installs `POOL_CLASSES`, and keeps proxy credentials away from the libraries' URL parsers."""

    def __init__(self, pool_maxsize: int) -> None:
        super().__init__(pool_maxsize=pool_maxsize)
        self.poolmanager.pool_classes_by_scheme = POOL_CLASSES
        self._proxy_headers: dict[str, dict[str, str]] = {}

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:  # type: ignore[override]
        if options["proxies"] and (url := select_proxy(request.url or "", options["proxies"])):
            proxy = parse_proxy_url(url)
            self._proxy_headers[proxy.origin] = proxy.headers
            options["proxies"] = {"all": proxy.origin}
        return super().send(request, **options)

    def proxy_headers(self, proxy: str) -> dict[str, str]:
        return self._proxy_headers[proxy]

    def proxy_manager_for(self, proxy: str, **options: Any) -> ProxyManager:
        manager: ProxyManager = super().proxy_manager_for(proxy, **options)
        manager.pool_classes_by_scheme = POOL_CLASSES
        return manager
