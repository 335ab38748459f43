"""Starts a destination as a child process, and sends it commands through its stdin."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..pipe_process import PipeProcess
from .model import Fault, Options, Request


class DestinationEmulator:
    """A `splunk_hec`, `elasticsearch` or `http` destination on loopback, with TLS.

    It is a context manager, and thread-safe. `options` are the fields of `model.Options`.
    """

    def __init__(self, output_type: str, **options: Any) -> None:
        self.output_type = output_type
        self.options = Options(**options)

    def __enter__(self) -> Self:
        self.ca_bundle = Path(tempfile.mkdtemp(prefix="destination-emulator-")) / "ca.pem"
        self._process = PipeProcess(__package__)
        self.pid = self._process.pid
        try:
            port = self._process.send_message(self.output_type, self.options, self.ca_bundle)
        except BaseException:
            self.__exit__()
            raise
        self.origin = f"https://127.0.0.1:{port}"
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill_process()
        shutil.rmtree(self.ca_bundle.parent, ignore_errors=True)

    @property
    def output_entry(self) -> dict[str, str]:
        """An entry of the `outputs` setting, without `name`."""
        return {
            "type": self.output_type,
            "url": f"{self.origin}/ingest" if self.output_type == "http" else self.origin,
            "api_key" if self.output_type == "elasticsearch" else "token": self.options.token,
            "ca_bundle": str(self.ca_bundle),
        }

    def reset_state(self, **options: Any) -> None:
        """Delete all records, faults and logged requests, and replace the options."""
        self.options = Options(**options)
        self._process.send_message("reset_state", self.options)

    def set_options(self, **changes: Any) -> None:
        self.options = replace(self.options, **changes)
        self._process.send_message("set_options", changes)

    def set_token(self, token: str) -> None:
        self.set_options(token=token)

    def reject_records(self, marker: bytes | None) -> None:
        """Reject each record that contains `marker`. None ends that."""
        self.set_options(rejection_marker=marker)

    def inject_fault(self, **fields: Any) -> None:
        """`fields` are those of `model.Fault`. Faults apply in the order of their injection."""
        self._process.send_message("inject_fault", Fault(**fields))

    def clear_faults(self) -> None:
        self._process.send_message("clear_faults", None)

    def count_records(self) -> int:
        return int(self._process.send_message("count_records", None))

    def list_records(self) -> list[Any]:
        """Return the stored HEC events, search hits or lines, decoded, with any duplicates."""
        return list(self._process.send_message("list_records", None))

    def list_requests(self) -> list[Request]:
        return list(self._process.send_message("list_requests", None))
