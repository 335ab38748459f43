"""Reads the config file again, for a process that is already running."""

import stat
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from exporter.settings import DECLARATIONS, Settings, SettingsError, load_settings, read_variable
from exporter.settings.declarations import RawSetting, get_variable_name
from exporter.settings.file import parse_config_content, read_config_content
from exporter.settings.parsers import parse_path, strip_quotes

ADDRESS_SETTINGS = ("redis_url", "state_dir", "key_prefix")
"""They locate the ledger."""
RESTART_SETTINGS = (
    *ADDRESS_SETTINGS,
    *(name for name in DECLARATIONS if name.startswith(("redis_pool_", "metrics_"))),
)
LINE_BREAKS = (b"\n", b"\n\0")
"""The second is that of UTF-16 LE, which Windows PowerShell writes."""


class FileVersion(NamedTuple):
    content: bytes
    inode: int
    """Unchanged if the file was written in place. A rename or a symlink swap changes it."""

    def is_shortened_in_place(self, previous: FileVersion) -> bool:
        return self.inode == previous.inode and len(self.content) < len(previous.content)

    def ends_within_line(self, previous: FileVersion) -> bool:
        """Return whether the file is shorter than `previous`, and its last line is cut off."""
        if len(self.content) >= len(previous.content) or self.content.endswith(LINE_BREAKS):
            return False
        if previous.content.startswith(self.content):
            return previous.content[len(self.content)] not in b"\r\n"
        return previous.content.endswith(LINE_BREAKS)


def read_file_version(path: Path) -> FileVersion:
    """Follow the symlinks in `path` again. Raises `SettingsError`."""
    try:
        file_status = path.stat()
    except OSError as error:
        raise SettingsError(f"{path}: cannot read the file: {error.strerror}") from None
    if not stat.S_ISREG(file_status.st_mode):  # Opening a pipe would block.
        raise SettingsError(f"{path}: not a regular file")
    return FileVersion(read_config_content(path), file_status.st_ino)


def reload_settings(flags: Mapping[str, object], running: Settings, content: bytes) -> Settings:
    """Merge the file's new `content` over `flags` and the variables. Raises `SettingsError`."""
    assert running.app_config
    path, file_settings = running.app_config, parse_config_content(running.app_config, content)
    had_file_settings = any(
        each.value_source.startswith(f"{path} ") for each in running.raw_settings.values()
    )
    if had_file_settings and not file_settings:
        raise SettingsError(f"{path}: the file has no settings")
    settings = load_settings(flags, file_settings=file_settings)
    has_queue_type = bool(settings.raw_settings.keys() & {"queue_type", "queue_backend"})
    if running.outputs and not settings.outputs and not has_queue_type:
        raise SettingsError(
            f"{path}: outputs is missing, which would change queue_type from stream to its "
            "default; to remove the last output, also set queue_type"
        )
    return settings


def list_changed_settings(old: Settings, new: Settings) -> list[str]:
    names = [name for name in DECLARATIONS if getattr(old, name) != getattr(new, name)]
    # `state_dir` determines `redis_url`.
    return [name for name in names if name != "redis_url" or "state_dir" not in names]


def keep_restart_settings(running: Settings, new: Settings) -> Settings:
    """Return `new` with the running value of each of `RESTART_SETTINGS`."""
    raw_settings = {
        name: raw_setting
        for settings in (new, running)
        for name, raw_setting in settings.raw_settings.items()
        if (name in RESTART_SETTINGS) == (settings is running)
    }
    values = {name: getattr(running, name) for name in RESTART_SETTINGS}
    return replace(new, raw_settings=raw_settings, **values)


def describe_config_error(error: str) -> str:
    return f"The config file is not reloaded, so the previous settings still apply: {error}"


def describe_restart_settings(names: Iterable[str]) -> str:
    return f"Restart the workers to apply the config file's new {', '.join(names)}"


def get_config_path_text(flags: Mapping[str, object]) -> str:
    """Return the unparsed `app_config`, or "" if it is unset."""
    flag_text = strip_quotes(str(flags.get("app_config") or ""))
    return flag_text or read_variable(get_variable_name("app_config"))


def load_address_settings(flags: Mapping[str, object]) -> Settings:
    """Load only `ADDRESS_SETTINGS`, from as much of a broken config file as can be read."""
    file_settings: dict[str, RawSetting] = {}
    with suppress(SettingsError, ValueError):
        path = parse_path(get_config_path_text(flags))
        content = read_file_version(path).content
        prefixes = tuple(name.encode() for name in ADDRESS_SETTINGS)
        for part in (
            *(
                line
                for line in content.removeprefix(BOM_UTF8).splitlines()
                if line.startswith(prefixes)
            ),
            content,
        ):
            with suppress(SettingsError):
                file_settings |= parse_config_content(path, part)
    ignored_names = DECLARATIONS.keys() - set(ADDRESS_SETTINGS)
    return load_settings(flags, ignored_names=ignored_names, file_settings=file_settings)
