"""A tenant's endpoints and credential."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Tenant:
    id: str
    name: str
    """The name of its entry in `tenants`, or else its id."""
    cloud: str
    api_url: str
    login_url: str
    management_url: str
    client_id: str
    credential_kind: str
    """The name of the setting that `credential` came from, such as `client_secret`."""
    credential: str | Path = field(repr=False)

    @property
    def app_id(self) -> str:
        """Identifies the app registration or managed identity, for quotas that apply per app."""
        return (
            str(self.credential) if self.credential_kind == "managed_identity" else self.client_id
        )
