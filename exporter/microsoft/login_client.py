"""Sends one tenant's requests to the login service or to a managed identity endpoint."""

import time
from typing import Any

import requests
from urllib3.util import parse_url

from exporter.microsoft.errors import AccessDeniedError, LoginThrottledError
from exporter.microsoft.login_errors import classify_login_error
from exporter.microsoft.session import HttpSession, TenantKey
from exporter.microsoft.transport_errors import TRANSPORT_ERRORS, classify_transport_error


class LoginClient:
    """An `http_client` for MSAL that raises `AccessDeniedError` for every failed request.

    MSAL therefore never receives an error response, whose status and text it would discard, and
    which it would replay from its cache. `Retry-After` is kept in the session, where it outlives
    the MSAL application and also applies to discovery.
    """

    def __init__(
        self, session: HttpSession, tenant_key: TenantKey, *, is_managed_identity: bool = False
    ) -> None:
        self._session = session
        self._tenant_key = tenant_key
        self._is_managed_identity = is_managed_identity

    def get(self, url: str, **options: Any) -> requests.Response:
        return self._send_request("GET", url, options)

    def post(self, url: str, **options: Any) -> requests.Response:
        return self._send_request("POST", url, options)

    def _send_request(self, method: str, url: str, options: dict[str, Any]) -> requests.Response:
        if pause := self._session.login_pauses.get(self._tenant_key):
            end_time, cause = pause
            if (remaining_seconds := end_time - time.monotonic()) > 0:
                raise LoginThrottledError(str(cause), remaining_seconds)
        endpoint = self._describe_endpoint(url)
        try:
            response = self._session.request(method, url, **options)
        except TRANSPORT_ERRORS as error:
            raise AccessDeniedError(str(classify_transport_error(error, endpoint))) from None
        if response.status_code == 200 or self._is_arc_challenge(response):
            return response
        request_fields = (options.get("data") or {}) | (options.get("headers") or {})
        login_error = classify_login_error(response, endpoint, request_fields)
        if isinstance(login_error, LoginThrottledError):
            end_time = time.monotonic() + login_error.retry_after_seconds
            self._session.login_pauses[self._tenant_key] = end_time, login_error
        raise login_error

    def _describe_endpoint(self, url: str) -> str:
        if self._is_managed_identity:
            return f"the managed identity endpoint {url.partition('?')[0]}"
        parts = parse_url(url)
        return f"the login service {parts.scheme}://{parts.netloc}"

    def _is_arc_challenge(self, response: requests.Response) -> bool:
        """Azure Arc's endpoint first returns a 401 that names a key file, which MSAL reads."""
        challenge = response.headers.get("WWW-Authenticate", "")
        return self._is_managed_identity and challenge.startswith("Basic realm=")
