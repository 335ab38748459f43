"""Records which spelling of a tenant, a domain or the GUID, names its feeds."""

from collections.abc import Iterable
from typing import Any

from exporter.ledger.scripts import ScriptRunner


def get_ledger_tenant(feed_id: str) -> str:
    """Return the spelling of the tenant in a feed's id."""
    return feed_id.partition("/")[0]


class TenantRegistry:
    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts
        self._owners_key = scripts.keys.get_global_key("tenant_owners")
        self._aliases_key = scripts.keys.get_global_key("tenant_aliases")

    def get_aliases(self) -> dict[str, str]:
        """Return, by configured spelling, the other spelling that names the tenant's feeds."""
        return self._read_hash(self._aliases_key)

    def set_alias(self, tenant_id: str, ledger_tenant: str) -> None:
        self._scripts.redis.hset(self._aliases_key, tenant_id, ledger_tenant)

    def list_unbound_tenants(self) -> set[str]:
        """Return the spellings that name feeds, and whose GUID is not recorded."""
        owners = self._read_hash(self._owners_key).values()
        return set(map(get_ledger_tenant, self._scripts.list_feed_ids())).difference(owners)

    def get_owner(self, tenant_guid: str) -> str | None:
        owner: Any = self._scripts.redis.hget(self._owners_key, tenant_guid)
        return owner.decode() if owner else None

    def bind_tenant(self, tenant_guid: str, tenant_id: str) -> str:
        """Make `tenant_id` the GUID's owner unless it has one. Return the owner."""
        self._scripts.redis.hsetnx(self._owners_key, tenant_guid, tenant_id)
        return self.get_owner(tenant_guid) or tenant_id

    def replace_owner(self, tenant_guid: str, tenant_id: str) -> None:
        self._scripts.redis.hset(self._owners_key, tenant_guid, tenant_id)

    def has_been_read(self, feed_ids: Iterable[str]) -> bool:
        """Return whether a request for any of these feeds has ever succeeded."""
        pipeline = self._scripts.redis.pipeline(transaction=False)
        for feed_id in feed_ids:
            pipeline.hget(self._scripts.keys.get_feed_key(feed_id, "counters"), "requests:200")
        return any(pipeline.execute())

    def _read_hash(self, key: str) -> dict[str, str]:
        fields: Any = self._scripts.redis.hgetall(key)
        return {name.decode(): value.decode() for name, value in fields.items()}
