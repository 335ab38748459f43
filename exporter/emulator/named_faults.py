"""The faults that a user of the standalone emulator turns on and off for a tenant."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from .catalog import ALL_SOURCES
from .model import App, Fault, FeedRange
from .service import Service

ALL_TENANTS = "all"
RETRY_AFTER_SECONDS = 10


class NamedFault(NamedTuple):
    description: str
    set_enabled: Callable[[Service, str, bool], None]
    """Takes the service, the tenant's GUID or domain, and whether the fault applies."""


def _set_app_field(name: str, value: Any, service: Service, tenant: str, is_enabled: bool) -> None:
    service.update_tenant(tenant, {name: value if is_enabled else getattr(App(), name)})
    service.revoke_tokens(tenant)  # A token would hide the change for up to an hour.


def _set_request_fault(fault: Fault, service: Service, tenant: str, is_enabled: bool) -> None:
    (service.inject_fault if is_enabled else service.remove_fault)(replace(fault, tenant=tenant))


def _set_silence(service: Service, tenant: str, is_enabled: bool) -> None:
    for source in ALL_SOURCES:
        if is_enabled:
            service.hide_records(FeedRange(time.time(), tenant=tenant, source=source))
        else:
            service.reveal_records(tenant, source)


NAMED_FAULTS = {
    "missing_permission": NamedFault(
        "the app has no permission", partial(_set_app_field, "roles", ())
    ),
    "missing_license": NamedFault(
        "the tenant has no license", partial(_set_app_field, "licenses", ())
    ),
    "expired_secret": NamedFault(
        "the client secret has expired", partial(_set_app_field, "is_secret_expired", True)
    ),
    "throttling": NamedFault(
        f"every request gets 429 with Retry-After: {RETRY_AFTER_SECONDS}",
        partial(_set_request_fault, Fault(429, retry_after=RETRY_AFTER_SECONDS)),
    ),
    "server_error": NamedFault("every request gets 500", partial(_set_request_fault, Fault(500))),
    "connection_reset": NamedFault(
        "every request gets a TCP reset", partial(_set_request_fault, Fault("reset"))
    ),
    "silence": NamedFault("new records are hidden until the fault is off", _set_silence),
}


class FaultController:
    def __init__(self, service: Service, tenants: Mapping[str, str]) -> None:
        """`tenants` maps each name that a user may give to the tenant's GUID or domain."""
        self._service = service
        self._tenants = tenants
        self._enabled_faults: set[tuple[str, str]] = set()

    def set_fault(self, fault_name: str, tenant_names: Collection[str], is_enabled: bool) -> None:
        """Raises `ValueError`, and changes nothing, if a name is unknown."""
        if fault_name not in NAMED_FAULTS:
            raise ValueError(f"unknown fault {fault_name!r}")
        if unknown_names := set(tenant_names) - {ALL_TENANTS, *self._tenants}:
            first_name, *other_names = self._tenants
            choices = " to ".join([first_name, *other_names[-1:]])
            raise ValueError(
                f"unknown tenant {min(unknown_names)!r}; use {choices}, or {ALL_TENANTS}"
            )
        for name in self._tenants if ALL_TENANTS in tenant_names else tenant_names:
            if ((name, fault_name) in self._enabled_faults) != is_enabled:
                NAMED_FAULTS[fault_name].set_enabled(self._service, self._tenants[name], is_enabled)
                self._enabled_faults ^= {(name, fault_name)}

    def list_faults(self) -> list[tuple[str, str]]:
        """Return the `(tenant_name, fault_name)` pairs that are on."""
        return sorted(self._enabled_faults)
