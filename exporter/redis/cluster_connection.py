"""Connections to whichever primary owns the deployment's slot.

A redirection is raised as a connection error, which every caller retries. ASK is never followed:
while the keys are split between two nodes, neither node can run a script.
"""

from typing import Any

import redis
from redis.exceptions import AskError, ClusterDownError, MovedError, TryAgainError

from exporter.redis.cluster_topology import ClusterTopology, resolve_host
from exporter.redis.errors import CONNECTION_ERRORS, NON_LOCAL_KEY_ERROR, SlotMigrationError
from exporter.redis.server_connections import PrimaryConnection, SecurePrimaryConnection


class ClusterConnection(PrimaryConnection):
    def __init__(self, *, topology: ClusterTopology, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._topology = topology

    def connect_check_health(self, *args: Any, **options: Any) -> None:
        """A pool calls this before each use, also on an open connection."""
        if self.is_connected and self._connect_callbacks:
            return  # A subscription works on any node, and may have unread messages.
        if (primary := self._topology.find_primary()) != (self.host, self.port):
            self.disconnect()  # type: ignore[no-untyped-call]
            self.host, self.port = primary
        try:
            super().connect_check_health(*args, **options)
        except CONNECTION_ERRORS:
            self._topology.report_failure(primary)
            raise

    def send_packed_command(self, *args: Any, **options: Any) -> None:
        try:
            super().send_packed_command(*args, **options)  # type: ignore[no-untyped-call]
        except CONNECTION_ERRORS:
            self._topology.report_failure((self.host, self.port))
            raise

    def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            return super().read_response(*args, **options)
        except CONNECTION_ERRORS:
            self._topology.report_failure((self.host, self.port))
            raise
        except redis.ResponseError as error:
            if not (connection_error := self._handle_error_reply(error)):
                raise
        self.disconnect()  # type: ignore[no-untyped-call]
        raise connection_error

    def _handle_error_reply(self, error: redis.ResponseError) -> redis.ConnectionError | None:
        """Return None if the error does not concern the slot."""
        if isinstance(error, MovedError):
            host = resolve_host(error.host, self.host)
            self._topology.report_redirection((host, error.port))
            return redis.ConnectionError(f"slot {error.slot_id} has moved to {host}:{error.port}")
        if isinstance(error, AskError | TryAgainError) or NON_LOCAL_KEY_ERROR in str(error):
            return SlotMigrationError()
        if isinstance(error, ClusterDownError):
            message = f"the cluster is down ({error.status_code})"
        elif error.status_code == "UNBLOCKED":  # The reply to a waiting BRPOP.
            message = f"{self.host}:{self.port} has become a replica"
        else:
            return None
        self._topology.report_failure((self.host, self.port))
        return redis.ConnectionError(message)


class SecureClusterConnection(ClusterConnection, SecurePrimaryConnection):
    pass
