"""Starts an emulator as a child process, and sends it commands through its stdin."""

import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Self

from .audit import compute_digest
from .model import (
    IDENTITY_HEADER,
    TENANT,
    App,
    Audit,
    BlobContent,
    Endpoint,
    Fault,
    FeedRange,
    Options,
    Record,
    RecordUpdate,
    Request,
    SubscriptionState,
    Traffic,
    UpdateKind,
)
from .pipe_process import PipeProcess


class _copy_signature[**P]:  # noqa: N801 (a decorator)
    """Gives a method the parameters of a class in `model`, which documents them."""

    def __init__(self, model: Callable[P, object]) -> None: ...

    def __call__[R](self, method: Callable[..., R]) -> Callable[Concatenate[Emulator, P], R]:
        return method


class Emulator:
    """Microsoft's services on loopback, initially with one tenant and no records.

    It is a context manager, and thread-safe. Times are epoch seconds. A `tenant` argument is the
    tenant's GUID or its domain.
    """

    api_url: str
    login_url: str
    management_url: str
    ca_bundle: str
    pid: int

    def __enter__(self) -> Self:
        self._directory = tempfile.mkdtemp(prefix="graph-emulator-")
        self._process = PipeProcess(__package__, "--child", "--directory", self._directory)
        self.pid = self._process.pid
        try:
            self._addresses: dict[str, str] = self._process.receive_result()
        except BaseException:
            self.__exit__()
            raise
        vars(self).update(self._addresses)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill_process()
        shutil.rmtree(self._directory, ignore_errors=True)

    def get_settings(self, tenant: str = TENANT) -> dict[str, str]:
        """Return the exporter's settings for the tenant's first app."""
        app: App = self._send_command("get_app", tenant)
        return app.get_credentials() | self._addresses

    def get_tenant_guid(self, tenant: str = TENANT) -> str:
        return str(self._send_command("get_tenant_guid", tenant))

    def get_identity_environment(self, tenant: str = TENANT) -> dict[str, str]:
        """Return the variables that point MSAL at the managed identity endpoint of `tenant`."""
        endpoint = f"{self.login_url}/{tenant}/identity"
        return {"IDENTITY_ENDPOINT": endpoint, "IDENTITY_HEADER": IDENTITY_HEADER}

    @_copy_signature(Options)
    def set_options(self, **changes: Any) -> None:
        """Change the given options and keep the others."""
        self._send_command("set_options", changes)

    @_copy_signature(App)
    def add_tenant(self, *args: Any, **kwargs: Any) -> dict[str, str]:
        """Add a tenant, or another app to one, and return the exporter's settings for it."""
        self._send_command("add_tenant", app := App(*args, **kwargs))
        return app.get_credentials() | self._addresses

    @_copy_signature(App)
    def update_tenant(self, tenant: str = TENANT, **changes: Any) -> None:
        """Change the given fields of the tenant's first app, or of the one with `client_id`."""
        App(tenant, **changes)  # Raises TypeError for an unknown field.
        self._send_command("update_tenant", tenant, changes)

    def get_tokens(self) -> list[str]:
        """Return every access token issued so far."""
        return list(self._send_command("get_tokens"))

    def revoke_tokens(self, tenant: str | None = None) -> None:
        self._send_command("revoke_tokens", tenant)

    @_copy_signature(Traffic)
    def add_traffic(self, *args: Any, **kwargs: Any) -> None:
        self._send_command("add_traffic", Traffic(*args, **kwargs))

    def end_traffic(self, end: float | None = None) -> None:
        """End all generated traffic at `end`, or now."""
        self._send_command("end_traffic", end or time.time())

    @_copy_signature(Record)
    def add_record(self, *args: Any, **kwargs: Any) -> bytes:
        """Add one record and return its bytes."""
        return bytes(self._send_command("add_record", Record(*args, **kwargs)))

    @_copy_signature(BlobContent)
    def add_blob(self, *args: Any, **kwargs: Any) -> list[bytes]:
        """Add one blob to the Management Activity API and return its records."""
        return list(self._send_command("add_blob", BlobContent(*args, **kwargs)))

    def set_subscription(
        self,
        state: SubscriptionState,
        *,
        tenant: str = TENANT,
        source: str = "m365_exchange",
        since: float | None = None,
    ) -> None:
        """Set the state of a subscription of the tenant's first app. Initially all are enabled.

        A disabled one loses the content from `since`, or now, until a client starts it.
        """
        self._send_command("set_subscription", tenant, source, state, since)

    def get_subscriptions(self, tenant: str = TENANT) -> dict[str, SubscriptionState]:
        """Return the states of the subscriptions of the tenant's first app, by source."""
        return dict(self._send_command("get_subscriptions", tenant))

    def update_record(
        self,
        record: bytes,
        raw: bytes | None = None,
        *,
        time: float | None = None,
        update_kind: UpdateKind = "outcome",
        after_requests: int = 0,
    ) -> None:
        """Replace a result of `add_record`, once its feed has served `after_requests` more pages.

        Without `raw`, `update_kind` is applied on top of the earlier updates. Without `time`, an
        alert, incident or risk detection gets the time of the update; other records keep theirs.
        """
        update = RecordUpdate(record, raw, time, update_kind)
        self._send_command("update_record", update, after_requests)

    @_copy_signature(FeedRange)
    def hide_records(self, *args: Any, **kwargs: Any) -> None:
        """Omit a time range from all responses until `reveal_records`. Audits still expect it."""
        self._send_command("hide_records", FeedRange(*args, **kwargs))

    def reveal_records(self, *, tenant: str = TENANT, source: str = "signins") -> None:
        self._send_command("reveal_records", tenant, source)

    @_copy_signature(Fault)
    def inject_fault(self, *args: Any, **kwargs: Any) -> None:
        """Add a fault. If several match a request, the oldest applies."""
        self._send_command("inject_fault", Fault(*args, **kwargs))

    @_copy_signature(Fault)
    def replace_faults(self, *args: Any, **kwargs: Any) -> None:
        """Atomically replace all faults with this one."""
        self._send_command("replace_faults", Fault(*args, **kwargs))

    def clear_faults(self) -> None:
        self._send_command("clear_faults")

    def get_requests(
        self,
        *,
        tenant: str | None = None,
        source: str | None = None,
        endpoint: Endpoint | None = None,
        login: bool = False,
    ) -> list[Request]:
        """Return the API requests, or with `login` the login requests, in arrival order."""
        return list(self._send_command("get_requests", login, tenant, source, endpoint))

    def clear_requests(self) -> None:
        self._send_command("clear_requests")

    def get_open_connection_ids(self) -> set[int]:
        """Return the `Request.connection_id` of each connection that neither side has closed."""
        return set(self._send_command("get_open_connection_ids"))

    @_copy_signature(FeedRange)
    def count_records(self, *args: Any, **kwargs: Any) -> int:
        """Count the last version of each record in a time range, including late records."""
        return int(self._send_command("count_records", FeedRange(*args, **kwargs)))

    @_copy_signature(FeedRange)
    def get_records(self, *args: Any, **kwargs: Any) -> list[bytes]:
        """Return the records that `count_records` counts."""
        return list(self._send_command("get_records", FeedRange(*args, **kwargs)))

    def audit_records(
        self,
        delivered: Iterable[bytes],
        start: float = 0,
        end: float | None = None,
        *,
        tenant: str = TENANT,
        source: str = "signins",
    ) -> Audit:
        """Compare delivered records with those that exist in a `FeedRange`."""
        records = list(delivered)
        digests = [compute_digest(record) for record in records]
        feed_range = FeedRange(start, end, tenant=tenant, source=source)
        audit: Audit = self._send_command("audit_records", feed_range, Counter(digests))
        if unexpected_digests := audit.examples.get("unexpected"):
            audit.examples["unexpected"] = [
                records[digests.index(digest)] for digest in unexpected_digests
            ]
        return audit

    def _send_command(self, command: str, *arguments: object) -> Any:
        return self._process.send_message(command, arguments)
