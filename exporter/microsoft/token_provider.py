"""Acquires and caches a tenant's access token, through MSAL."""

import copy
import logging
import threading
import time
from typing import Any

import jwt
import msal

from exporter.microsoft.cancellation import current_cancellation
from exporter.microsoft.credentials import build_client_credential, read_credential
from exporter.microsoft.discovery import resolve_tenant_guid
from exporter.microsoft.errors import AccessDeniedError, sanitize_text
from exporter.microsoft.login_client import LoginClient
from exporter.microsoft.service_text import normalize_service_text
from exporter.microsoft.session import HttpSession
from exporter.microsoft.tenant import Tenant
from exporter.microsoft.transport_errors import TRANSPORT_ERRORS, classify_transport_error

# At DEBUG, MSAL logs the login service's responses.
logging.getLogger("msal").setLevel(logging.CRITICAL)

MAX_CACHE_SECONDS = 30
"""Interval between reads of the credential and of MSAL's cache, which renews 5 minutes early."""


class TokenProvider:
    """Provides tokens for the API at the origin `audience`. Threads share an instance."""

    def __init__(self, tenant: Tenant, session: HttpSession, audience: str) -> None:
        self._tenant = tenant
        self._session = session
        self._audience = audience
        self._is_managed_identity = tenant.credential_kind == "managed_identity"
        self._lock = threading.Lock()
        self._application: Any = None
        self._credential_content = b""
        self._token: str | None = None
        self._cached_until = 0.0
        self._last_error: AccessDeniedError | None = None
        self._failed_at = 0.0

    @property
    def cached_token(self) -> str | None:
        """The token, if `get_token` would return it without I/O."""
        return self._token if time.monotonic() < self._cached_until else None

    def get_token(self) -> str:
        """Return a valid token of the configured tenant. Raises `AccessDeniedError`."""
        if token := self.cached_token:
            return token
        called_at = time.monotonic()
        with self._lock:
            if token := self.cached_token:
                return token
            # Callers that waited for a failed attempt share its error instead of repeating it.
            if self._last_error and self._failed_at > called_at:
                raise copy.copy(self._last_error)
            try:
                return self._refresh_token()
            except AccessDeniedError as error:
                if cancellation := current_cancellation.get():
                    cancellation.raise_if_canceled()  # That failure is not shared.
                self._last_error, self._failed_at = error, time.monotonic()
                raise

    def invalidate_token(self, token: str) -> None:
        """Make the next `get_token` authenticate again, unless `token` is already replaced."""
        if token == self._token:
            self._application = self._token = None

    def _refresh_token(self) -> str:
        tenant = self._tenant
        tenant_guid = resolve_tenant_guid(self._session, tenant.login_url, tenant.id)
        try:
            token, lifetime_seconds = self._acquire_token(tenant_guid)
            self._verify_tenant(token, tenant_guid)
        except AccessDeniedError:
            self._application = None  # Its cache may contain the refused token.
            raise
        self._token = token
        self._cached_until = time.monotonic() + min(MAX_CACHE_SECONDS, lifetime_seconds / 4)
        return token

    def _acquire_token(self, tenant_guid: str) -> tuple[str, int]:
        """Return a token from MSAL, and its remaining lifetime in seconds."""
        endpoint = (
            "the managed identity endpoint"
            if self._is_managed_identity
            else f"the login service {self._tenant.login_url}"
        )
        try:
            application = self._get_application(tenant_guid)
            if self._is_managed_identity:
                result = application.acquire_token_for_client(resource=self._audience)
            else:
                result = application.acquire_token_for_client([f"{self._audience}/.default"])
            if token := result.get("access_token"):
                return token, int(result.get("expires_in", 0))
            problem = str(result.get("error_description") or result.get("error") or "empty result")
        except TRANSPORT_ERRORS as error:  # On Service Fabric, MSAL bypasses `LoginClient`.
            raise AccessDeniedError(str(classify_transport_error(error, endpoint))) from None
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
            # MSAL does not validate a 200 response, so a malformed one raises any of these.
            problem = f"{type(error).__name__}: {error}"
        raise AccessDeniedError(f"no token from {endpoint}: {normalize_service_text(problem)}")

    def _get_application(self, tenant_guid: str) -> Any:
        """Return the MSAL application, which is created again when the credential changes."""
        application, content = self._application, read_credential(self._tenant)
        if application is None or content != self._credential_content:
            self._application = application = self._create_application(tenant_guid, content)
            self._credential_content = content
        return application

    def _create_application(self, tenant_guid: str, credential_content: bytes) -> Any:
        tenant = self._tenant
        login_client = LoginClient(
            self._session,
            (tenant.login_url, tenant_guid),
            is_managed_identity=self._is_managed_identity,
        )
        if self._is_managed_identity:
            identity = (
                msal.SystemAssignedManagedIdentity()
                if tenant.credential == "system"
                else msal.UserAssignedManagedIdentity(client_id=tenant.credential)
            )
            # With these options, MSAL uses its own session on Service Fabric, which pins TLS.
            return msal.ManagedIdentityClient(
                identity, http_client=login_client, service_fabric_http_options={}
            )
        return msal.ConfidentialClientApplication(
            tenant.client_id,
            client_credential=build_client_credential(tenant.credential_kind, credential_content),
            authority=f"{tenant.login_url}/{tenant_guid}",
            instance_discovery=False,
            azure_region=False,
            http_client=login_client,
        )

    def _verify_tenant(self, token: str, tenant_guid: str) -> None:
        """Refuse a token of another tenant: Graph would return that tenant's records for it."""
        token_guid = _parse_tenant_claim(token)
        # A token may be opaque. Except for a managed identity, the authority binds its tenant.
        if token_guid == tenant_guid or (token_guid is None and not self._is_managed_identity):
            return
        if token_guid is None:
            raise AccessDeniedError(
                "the token of managed_identity has no readable tid claim, so it cannot be "
                f"verified to belong to tenant {self._tenant.id}"
            )
        message = f"the token belongs to tenant {token_guid}, not to tenant {self._tenant.id}"
        if self._is_managed_identity:
            message += (
                ". A managed identity works only in its own tenant; replace managed_identity "
                "for this tenant with client_id and a secret, certificate or federated token"
            )
        raise AccessDeniedError(message)


def _parse_tenant_claim(token: str) -> str | None:
    try:
        claim = jwt.decode(token, options={"verify_signature": False}).get("tid")
    except jwt.PyJWTError:
        return None
    return sanitize_text(str(claim), 40).lower() if claim else None
