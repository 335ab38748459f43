"""Resolves a tenant's domain to its GUID, through OpenID Connect discovery."""

import re

import msgspec

from exporter.microsoft.errors import AccessDeniedError, UnknownTenantError
from exporter.microsoft.login_client import LoginClient
from exporter.microsoft.login_errors import TENANT_REMEDY
from exporter.microsoft.session import HttpSession
from exporter.settings.parsers import GUID_PATTERN

MULTI_TENANT_ALIASES = {"common", "organizations", "consumers"}


class _DiscoveryDocument(msgspec.Struct):
    issuer: str


def resolve_tenant_guid(session: HttpSession, login_url: str, tenant_id: str) -> str:
    """Return the tenant's GUID in lower case. A domain costs one request per session.

    Raises `UnknownTenantError` if there is no such tenant, else `AccessDeniedError` on failure.
    """
    tenant_id = tenant_id.lower()
    if re.fullmatch(GUID_PATTERN, tenant_id):
        return tenant_id
    if tenant_id in MULTI_TENANT_ALIASES:
        raise UnknownTenantError(f"tenant {tenant_id} identifies no single tenant. {TENANT_REMEDY}")
    tenant_key = login_url, tenant_id
    if tenant_key not in session.tenant_guids:
        url = f"{login_url}/{tenant_id}/v2.0/.well-known/openid-configuration"
        response = LoginClient(session, tenant_key).get(url)
        session.tenant_guids[tenant_key] = _parse_tenant_guid(response.content, url)
    return session.tenant_guids[tenant_key]


def _parse_tenant_guid(body: bytes, url: str) -> str:
    try:
        issuer = msgspec.json.decode(body, type=_DiscoveryDocument).issuer
    except ValueError:
        raise AccessDeniedError(f"{url} returned no OpenID Connect discovery document") from None
    if match := re.search(GUID_PATTERN, issuer.lower()):
        return match[0]
    raise AccessDeniedError(f"{url} returned an issuer without a tenant GUID")
