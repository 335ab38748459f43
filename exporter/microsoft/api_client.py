"""Sends authenticated requests to one API of one tenant. The token goes to no other origin."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from urllib3.util import parse_url

from exporter.microsoft.clouds import ApiName
from exporter.microsoft.discovery import resolve_tenant_guid
from exporter.microsoft.download_limiter import Reservation
from exporter.microsoft.errors import AccessDeniedError, ServiceError
from exporter.microsoft.graph_errors import classify_graph_error
from exporter.microsoft.management_errors import classify_management_error
from exporter.microsoft.response import MAX_PAGE_BYTES, Response, read_response
from exporter.microsoft.session import HttpSession
from exporter.microsoft.tenant import Tenant
from exporter.microsoft.token_provider import TokenProvider
from exporter.microsoft.transport_errors import TRANSPORT_ERRORS, classify_transport_error

COMMON_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
    "User-Agent": "graph-exporter",
}


class _Api(NamedTuple):
    get_origin: Callable[[Tenant], str]
    classify_error: Callable[[int, Mapping[str, str], bytes, str], ServiceError]
    link_name: str
    """What the API calls a URL that it returns, for error messages."""
    max_body_bytes: int
    has_page_size: bool
    """If not, the session's `DownloadLimiter` bounds the memory of parallel responses."""


_APIS: dict[ApiName, _Api] = {
    "graph": _Api(
        lambda tenant: tenant.api_url,
        classify_graph_error,
        link_name="nextLink",
        max_body_bytes=MAX_PAGE_BYTES,
        has_page_size=True,
    ),
    "management": _Api(
        lambda tenant: tenant.management_url,
        classify_management_error,
        link_name="contentUri or NextPageUri",
        max_body_bytes=256_000_000,
        has_page_size=False,
    ),
}


class ApiClient:
    def __init__(self, tenant: Tenant, session: HttpSession, api_name: ApiName = "graph") -> None:
        self._api = _APIS[api_name]
        self.tenant = tenant
        self.origin = self._api.get_origin(tenant)
        self.token_provider = TokenProvider(tenant, session, audience=self.origin)
        self._session = session
        self._parsed_origin = _parse_origin(self.origin)

    def get_tenant_guid(self) -> str:
        """Sends no request once a token has been acquired."""
        return resolve_tenant_guid(self._session, self.tenant.login_url, self.tenant.id)

    def get_response(
        self,
        url: str,
        permission: str,
        *,
        headers: Mapping[str, str] | None = None,
        method: str = "GET",
    ) -> Response:
        """Send one request without a body. Raises `ServiceError` unless the status is 200.

        `permission` is the application permission that `url` requires, for error messages.
        """
        api = self._api
        if _parse_origin(url) != self._parsed_origin:
            raise ServiceError(f"refused a {api.link_name} whose origin is not {self.origin}")
        token = self.token_provider.get_token()
        all_headers = {**COMMON_HEADERS, **(headers or {}), "Authorization": f"Bearer {token}"}
        reservation = None if api.has_page_size else Reservation(self._session.download_limiter)
        try:
            with self._session.open_stream(method, url, all_headers) as http_response:
                response = read_response(http_response, api.max_body_bytes, reservation)
        except TRANSPORT_ERRORS as error:
            raise classify_transport_error(error, self.origin) from None
        if http_response.status_code == 200:
            return response
        try:
            body = response.decompress_body().replace(token.encode(), b"***")
        except ServiceError:
            body = b""
        api_error = api.classify_error(
            http_response.status_code, http_response.headers, body, permission
        )
        if isinstance(api_error, AccessDeniedError):
            # A permission that is granted later appears only in a new token.
            self.token_provider.invalidate_token(token)
        raise api_error


def _parse_origin(url: str) -> tuple[object, ...]:
    """Use the parser that opens the connection, so that the two cannot disagree."""
    try:
        parts = parse_url(url.partition("?")[0])  # A long query is slow to parse.
    except ValueError:
        return ()
    return parts.scheme, parts.auth, parts.host, parts.port or 443
