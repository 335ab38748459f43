"""The tenants of a standalone emulator, and an exporter configuration that reads them."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import yaml

from .model import CLIENT_SECRET, App

CONFIG_NAME = "emulator.yaml"
"""Not config.yaml, which may be a user's own file."""
LATE_FRACTION, LATE_SECONDS = 0.02, 60


def build_apps(tenant_count: int) -> dict[str, App]:
    """Return an app by tenant name. They differ, so that no app's quota limits `tenant_count`."""
    digit_count = max(2, len(str(tenant_count)))
    names = (f"customer-{number:0{digit_count}}" for number in range(1, tenant_count + 1))
    return {
        name: App(f"{name}.example", client_id=str(uuid.uuid5(uuid.NAMESPACE_OID, name)))
        for name in names
    }


def write_config(
    directory: Path,
    addresses: Mapping[str, str],
    apps: Mapping[str, App],
    sources: Sequence[str],
    start_time: int,
) -> Path:
    """Write settings with a short period, so that a fault shows within seconds."""
    settings = {
        **addresses,
        "client_secret": CLIENT_SECRET,
        "state_dir": str(directory.resolve() / "state"),
        "start_from": f"{datetime.fromtimestamp(start_time, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "timelag": 5,
        "stream_frame": max(5, 2 * len(sources)),  # A tenant's sources may share one quota.
        "rereads": [f"{LATE_SECONDS + 30}s"],
        "sources": list(sources),
        "outputs": [{"name": "archive", "type": "file", "path": str(directory.resolve() / "logs")}],
        "tenants": [
            {"name": name, "tenant": app.tenant, "client_id": app.client_id}
            for name, app in apps.items()
        ],
    }
    header = "# Each start of the emulator replaces this file. Its credentials work only there.\n"
    path = directory / CONFIG_NAME
    temporary_path = path.with_suffix(".new")  # A running worker must not read half of it.
    temporary_path.write_text(header + yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
    return temporary_path.replace(path)
