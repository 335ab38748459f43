"""The login service and a managed identity endpoint, as MSAL expects them.

`tenant_name` is always the first segment of the request's path, as the client spelled it.
"""

import re
import secrets
import time
from base64 import urlsafe_b64encode
from dataclasses import replace
from typing import NamedTuple

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from .catalog import MANAGEMENT_SOURCES
from .model import IDENTITY_HEADER, TENANT, App, Options, Request
from .responses import HttpError, Response, build_graph_error, build_json_response
from .tenants import GUID_PATTERN, Tenant, TenantRegistry

_JWT_BEARER = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_DOMAIN_PATTERN = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)+", re.IGNORECASE)
_MULTI_TENANT_NAMES = ("common", "organizations")
_MULTI_TENANT_GUID = "99999999-9999-4999-8999-999999999999"
_MANAGEMENT_ROLES = {role for source in MANAGEMENT_SOURCES.values() for role in source.roles}


class Grant(NamedTuple):
    """What an access token authorizes."""

    app: App
    audience: str
    roles: frozenset[str]
    expiry_time: float


class LoginService:
    def __init__(
        self, api_url: str, management_url: str, options: Options, tenants: TenantRegistry
    ) -> None:
        self.grants: dict[str, Grant] = {}  # by access token
        self._management_url = management_url
        self._audiences = {f"{url}/.default": url for url in (api_url, management_url)}  # by scope
        self._options = options
        self._tenants = tenants
        self._signing_key = jwt.Key.load(secrets.token_bytes(32), "HS256")

    def serve_discovery(self, request: Request, tenant_name: str, _: dict[str, str], /) -> Response:
        guid = self._resolve_tenant(tenant_name).guid
        issuer_tenant = "{tenantid}" if guid == _MULTI_TENANT_GUID else guid
        return build_json_response(
            200,
            issuer=_build_url(request, issuer_tenant, "v2.0"),
            authorization_endpoint=_build_url(request, tenant_name, "oauth2/v2.0/authorize"),
            token_endpoint=_build_url(request, tenant_name, "oauth2/v2.0/token"),
        )

    def serve_token(self, request: Request, tenant_name: str, form: dict[str, str], /) -> Response:
        tenant, client_id = self._resolve_tenant(tenant_name), form.get("client_id", "")
        if not (app := tenant.apps.get(client_id)):
            message = f"Application with identifier '{client_id}' was not found in the directory."
            raise _build_login_error(400, "unauthorized_client", 700016, message)
        if form.get("grant_type") != "client_credentials":
            raise _build_login_error(
                400, "unsupported_grant_type", 70003, "Unsupported grant type."
            )
        if form.get("client_assertion_type") == _JWT_BEARER:
            audience = _build_url(request, tenant_name, "oauth2/v2.0/token")
            _verify_assertion(app, request, form.get("client_assertion", ""), audience)
        else:
            _verify_secret(app, request, form.get("client_secret"))
        if not (resource := self._audiences.get(form.get("scope", ""))):
            message = f"The scope must be {' or '.join(self._audiences)}."
            raise _build_login_error(400, "invalid_scope", 70011, message)
        token, lifetime = self._issue_token(tenant, app, resource), self._options.token_lifetime
        return build_json_response(
            200, access_token=token, token_type="Bearer", expires_in=lifetime
        )

    def serve_managed_identity(
        self, request: Request, tenant_name: str, parameters: dict[str, str], /
    ) -> Response:
        """Issue a token for the endpoint's own tenant; the client cannot request another."""
        request.credential_kind = "managed_identity"
        if request.headers.get("x-identity-header") != IDENTITY_HEADER:
            return build_json_response(401, statusCode=401, message="Wrong X-IDENTITY-HEADER.")
        tenant = self._resolve_tenant(tenant_name)
        app = tenant.apps.get(parameters.get("client_id", tenant.default_app.client_id))
        resource = parameters.get("resource", "").rstrip("/")
        if not app or resource not in self._audiences.values():
            return build_json_response(400, statusCode=400, message="Unknown identity or resource.")
        token = self._issue_token(tenant, app, resource)
        expires_on = str(int(self.grants[token].expiry_time))
        return build_json_response(200, access_token=token, expires_on=expires_on)

    def authenticate_request(self, request: Request, audience: str) -> Grant:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        grant = self.grants.get(token) if scheme == "Bearer" else None
        request.tenant = grant.app.tenant if grant else None
        if not grant or grant.audience != audience or time.time() >= grant.expiry_time:
            raise build_graph_error(401, "InvalidAuthenticationToken", "The token is not valid.")
        return grant

    def revoke_tokens(self, tenant: str | None) -> None:
        for token, grant in self.grants.items():
            if tenant in (None, grant.app.tenant):
                self.grants[token] = grant._replace(expiry_time=0)

    def _resolve_tenant(self, name: str) -> Tenant:
        if tenant := self._tenants.find_tenant(name):
            return tenant
        if name.lower() in _MULTI_TENANT_NAMES:
            # The default tenant's apps can authenticate here, but get a token without roles.
            apps = {
                client_id: replace(app, tenant=name, roles=())
                for client_id, app in self._tenants.get_tenant(TENANT).apps.items()
            }
            return Tenant(name, _MULTI_TENANT_GUID, apps)
        if GUID_PATTERN.fullmatch(name) or _DOMAIN_PATTERN.fullmatch(name):
            raise _build_login_error(400, "invalid_tenant", 90002, f"Tenant '{name}' not found.")
        message = (
            f"Specified tenant identifier '{name}' is neither a valid DNS name, "
            "nor a valid external domain."
        )
        raise _build_login_error(400, "invalid_tenant", 900023, message)

    def _issue_token(self, tenant: Tenant, app: App, audience: str) -> str:
        is_management = audience == self._management_url
        roles = frozenset(
            role for role in app.roles if (role in _MANAGEMENT_ROLES) == is_management
        )
        expiry_time = time.time() + self._options.token_lifetime
        claims: dict[str, object] = {
            "aud": audience,
            "tid": tenant.guid,
            "appid": app.client_id,
            "exp": int(expiry_time),
            "uti": secrets.token_urlsafe(),
        }
        if roles:  # Entra omits the claim when no permission was granted.
            claims["roles"] = sorted(roles)
        token = jwt.encode(claims, self._signing_key)
        self.grants[token] = Grant(app, audience, roles, expiry_time)
        return token


def _verify_secret(app: App, request: Request, secret: str | None) -> None:
    request.credential_kind = "secret"
    if secret != app.client_secret:
        raise _build_login_error(401, "invalid_client", 7000215, "Invalid client secret provided.")
    if app.is_secret_expired:
        message = "The client secret keys are expired."
        raise _build_login_error(401, "invalid_client", 7000222, message)


def _verify_assertion(app: App, request: Request, assertion: str, audience: str) -> None:
    if assertion == app.federated_token:
        request.credential_kind = "federated"
    elif app.certificate and _is_signed(assertion, app.certificate, app.client_id, audience):
        request.credential_kind = "certificate"
    else:
        message = "The client assertion is not valid."
        raise _build_login_error(401, "invalid_client", 700027, message)


def _is_signed(assertion: str, certificate_pem: bytes, client_id: str, audience: str) -> bool:
    certificate = x509.load_pem_x509_certificate(certificate_pem)
    try:
        header = jwt.decode_complete(
            assertion,
            certificate.public_key(),  # type: ignore[arg-type]
            algorithms=["PS256", "RS256"],
            audience=audience,
            issuer=client_id,
            subject=client_id,
            options={"require": ["exp", "jti", "sub"]},
            leeway=5,
        )["header"]
    except jwt.PyJWTError, TypeError:  # TypeError: the key is not an RSA key.
        return False
    return any(
        header.get(name, "").rstrip("=")
        == urlsafe_b64encode(certificate.fingerprint(algorithm)).decode().rstrip("=")
        for name, algorithm in [("x5t#S256", hashes.SHA256()), ("x5t", hashes.SHA1())]
    )


def _build_url(request: Request, tenant_name: str, path: str) -> str:
    return f"https://{request.headers.get('host')}/{tenant_name}/{path}"


def _build_login_error(status: int, error: str, code: int, message: str) -> HttpError:
    description = f"AADSTS{code}: {message}\r\nTrace ID: {secrets.token_hex(16)}"
    return HttpError(
        build_json_response(status, error=error, error_description=description, error_codes=[code])
    )
