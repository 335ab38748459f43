"""Watches the config file, and builds the `Runtime` for each valid edit."""

import logging
import time
from collections.abc import Callable, Mapping

from exporter.ledger.reload_reports import ReloadReport
from exporter.pipeline.recovery import format_feed_names
from exporter.pipeline.runtime import Runtime
from exporter.settings import Settings, SettingsError
from exporter.settings.reload import (
    RESTART_SETTINGS,
    FileVersion,
    describe_config_error,
    describe_restart_settings,
    keep_restart_settings,
    list_changed_settings,
    read_file_version,
    reload_settings,
)

POLL_SECONDS = 1
"""An edit is read once two consecutive polls agree, so that its writer has probably finished."""
SHORTENED_FILE_SECONDS = 5
"""How long a file must stay unchanged if it may be the first lines of a slow write."""
RETRY_SECONDS = 5
"""A refused file is tried again at this interval, because a file that it names may appear."""

log = logging.getLogger(__name__)


class ConfigReloader:
    def __init__(
        self,
        runtime: Runtime,
        flags: Mapping[str, object] | None,
        is_follower: Callable[[Settings], bool],
    ) -> None:
        """`flags` is None for a worker whose settings do not follow its file.

        `is_follower` validates the feeds of new settings, and raises `SettingsError`.
        """
        self._runtime = runtime
        self._flags = flags or {}
        self._is_follower = is_follower
        path = runtime.settings.app_config
        self._path = path if flags is not None and path and path.is_file() else None
        self._observed = self._applied = self._read_file()
        self._evaluated: FileVersion | str | None = None  # The file may be newer than `runtime`.
        self._poll_at = self._retry_at = self._stable_at = 0.0
        self._is_requested = False
        self.report = ReloadReport()

    def request_reload(self) -> None:
        """Have the next `poll_file` read the file at once. A signal handler may call this."""
        self._is_requested = True

    def poll_file(self) -> Runtime | None:
        """Return the new runtime if the settings have changed. Uses no Redis."""
        now, is_requested = time.monotonic(), self._is_requested
        if now < self._poll_at and not is_requested:
            return None
        self._poll_at, self._is_requested = now + POLL_SECONDS, False
        previous, self._observed = self._observed, self._read_file()
        if self._observed != previous:
            self._stable_at = now + self._get_settle_seconds()
        is_due = self._observed != self._evaluated or (self.report.error and now >= self._retry_at)
        if not is_requested and not (self._path and is_due and now >= self._stable_at):
            return None
        if not self._path:
            log.warning("There is no config file to reload; app_config must name a regular file")
            return None
        running = self._runtime
        try:
            self._apply_version(self._observed, is_requested=is_requested)
        except SettingsError as error:
            if is_requested or str(error) != self.report.error:
                log.error("%s", describe_config_error(str(error)))
            self.report = ReloadReport(str(error), self.report.restart_settings)
        finally:
            self._evaluated, self._retry_at = self._observed, now + RETRY_SECONDS
        return None if self._runtime is running else self._runtime

    def _get_settle_seconds(self) -> float:
        match self._observed, self._applied:
            case FileVersion() as new, FileVersion() as old if new.is_shortened_in_place(old):
                return SHORTENED_FILE_SECONDS
        return POLL_SECONDS

    def _read_file(self) -> FileVersion | str:
        """Return the file's content, or why it cannot be read."""
        try:
            return read_file_version(self._path) if self._path else ""
        except SettingsError as error:
            return str(error)

    def _apply_version(self, version: FileVersion | str, *, is_requested: bool) -> None:
        """Raises `SettingsError`, and then changes nothing."""
        if isinstance(version, str):
            raise SettingsError(version)
        running = self._runtime
        new_settings = reload_settings(self._flags, running.settings, version.content)
        changed_names = list_changed_settings(running.settings, new_settings)
        restart_names = tuple(name for name in changed_names if name in RESTART_SETTINGS)
        settings = keep_restart_settings(running.settings, new_settings)
        applied_names = [name for name in changed_names if name not in restart_names]
        runtime = running
        # A follower applies a setting that is given explicitly, even with its default value.
        if applied_names or settings.raw_settings.keys() != running.settings.raw_settings.keys():
            runtime = running.create_successor(settings, is_follower=self._is_follower(settings))
        is_cut = isinstance(self._applied, FileVersion) and version.ends_within_line(self._applied)
        if is_cut and set(changed_names) - set(self.report.restart_settings):
            raise SettingsError(
                f"{self._path}: the file may be truncated, because it ends within a line; if it is "
                "complete, end it with a line break"
            )

        if applied_names:
            log.warning("Reloaded %s: %s", self._path, _describe_changes(running, runtime))
        elif self.report.error or (is_requested and not restart_names):
            log.warning("Reloaded %s: the running settings are unchanged", self._path)
        if restart_names and (is_requested or restart_names != self.report.restart_settings):
            log.warning("%s", describe_restart_settings(restart_names))
        self._runtime, self._applied = runtime, version
        self.report = ReloadReport(restart_settings=restart_names)


def _describe_changes(old: Runtime, new: Runtime) -> str:
    """Name the changed settings, and the added and removed feeds and outputs. Show no value."""

    def list_names(runtime: Runtime) -> set[str]:
        outputs = {f"the output {output.name}" for output in runtime.settings.outputs or ()}
        return outputs | {feed.config.name for feed in runtime.feeds}

    old_names, new_names = list_names(old), list_names(new)
    parts = [f"changed {', '.join(list_changed_settings(old.settings, new.settings))}"]
    for verb, names in (("added", new_names - old_names), ("removed", old_names - new_names)):
        if names:
            parts.append(f"{verb} {format_feed_names(list(names))}")
    return "; ".join(parts)
