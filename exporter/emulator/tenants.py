"""The registered tenants and their apps, addressable by GUID or by domain."""

import re
import uuid
from dataclasses import dataclass, field, replace

from .model import App

GUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@dataclass
class Tenant:
    name: str  # as spelled in the first `add_app`
    guid: str
    apps: dict[str, App] = field(default_factory=dict)  # by client id

    @property
    def default_app(self) -> App:
        return next(iter(self.apps.values()))


class TenantRegistry:
    def __init__(self) -> None:
        self._tenants: dict[str, Tenant] = {}  # by GUID and by domain, in lower case

    def add_app(self, app: App) -> None:
        """Register `app`, and its tenant if that is new."""
        tenant = self.find_tenant(app.tenant) or Tenant(app.tenant, _derive_guid(app.tenant))
        tenant.apps[app.client_id] = replace(app, tenant=tenant.name)
        self._tenants[tenant.name.lower()] = self._tenants[tenant.guid] = tenant
        self.add_domain(app)

    def add_domain(self, app: App) -> None:
        if app.domain:
            self._tenants[app.domain.lower()] = self.get_tenant(app.tenant)

    def find_tenant(self, name: str) -> Tenant | None:
        return self._tenants.get(name.lower())

    def get_tenant(self, name: str) -> Tenant:
        if not (tenant := self.find_tenant(name)):
            raise ValueError(f"unknown tenant {name!r}")
        return tenant


def _derive_guid(tenant_name: str) -> str:
    name = tenant_name.lower()
    return name if GUID_PATTERN.fullmatch(name) else str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
