"""What the running workers have not applied of their config file; see lua/report_reload.lua."""

from typing import Any

import msgspec

from exporter.ledger.scripts import ScriptRunner


class ReloadReport(msgspec.Struct, frozen=True, omit_defaults=True):
    error: str | None = None
    """Why the worker has refused the file's current content."""
    restart_settings: tuple[str, ...] = ()
    """The settings whose new value applies only after a restart."""


def send_reload_report(
    scripts: ScriptRunner,
    worker_id: str,
    report: ReloadReport,
    ttl_seconds: int,
    *,
    has_reloaded: bool = False,
) -> int:
    """Replace the worker's report. Return the number of reloads by all workers."""
    encoded_report = None if report == ReloadReport() else msgspec.json.encode(report)
    arguments = worker_id, encoded_report, ttl_seconds * 1000, int(has_reloaded)
    return int(scripts.run_script("report_reload", [], *arguments))


def read_reload_reports(scripts: ScriptRunner, now: int) -> list[ReloadReport]:
    """Return the reports that have not expired at the epoch second `now`."""
    values: Any = scripts.redis.hvals(scripts.keys.get_global_key("reload_reports"))
    return [
        msgspec.json.decode(report, type=ReloadReport)
        for expires_at_ms, _, report in (value.partition(b" ") for value in values)
        if int(expires_at_ms) > now * 1000
    ]
