"""Merges the file, flags and variables into `Settings`, in that order of precedence."""

import logging
import os
from collections.abc import Collection, Mapping
from typing import Any

from exporter.settings.declarations import (
    CREDENTIAL_FILE_SETTINGS,
    CREDENTIAL_SETTINGS,
    DECLARATIONS,
    PROFILE_REDIS_URLS,
    RawSetting,
    Settings,
    SettingsError,
    get_variable_name,
)
from exporter.settings.file import read_config_file
from exporter.settings.parsers import (
    MAX_DISPLAY_LENGTH,
    Parser,
    RawValue,
    parse_readable_path,
    strip_quotes,
)
from exporter.settings.redis_address import apply_key_prefix, build_embedded_address

__all__ = [
    "DECLARATIONS",
    "VALUES_REQUIRED_BY_OUTPUTS",
    "Settings",
    "SettingsError",
    "get_profile",
    "get_variable_name",
    "load_settings",
    "read_variable",
]

VALUES_REQUIRED_BY_OUTPUTS = {"queue_backend": "redis", "queue_type": "stream"}

log = logging.getLogger(__name__)


def read_variable(variable_name: str) -> str:
    """Return an environment variable without surrounding quotes, or "" if it is unset."""
    return strip_quotes(os.environ.get(variable_name, ""))


def get_profile() -> str:
    return read_variable("GRAPH_ENV").lower() or "development"


def load_settings(
    flags: Mapping[str, object],
    base_settings: Settings | None = None,
    *,
    ignored_names: Collection[str] = (),
    file_settings: Mapping[str, RawSetting] | None = None,
) -> Settings:
    """Merge `flags`, and the file that they name, over `base_settings` or else the variables.

    Keys of `flags` that are not settings are ignored, and so are empty values. The settings in
    `ignored_names` keep their defaults. With `file_settings`, the file is not read.
    """
    flag_settings = {
        name: RawSetting(raw_value, f"--{name}")
        for name in DECLARATIONS
        if (raw_value := _convert_to_raw_value(flags.get(name))) != ""
    }
    inherited = base_settings.raw_settings if base_settings else _read_variable_settings()
    raw_settings = {**inherited, **flag_settings}
    if file_settings is not None:
        raw_settings |= file_settings
    elif "app_config" in (flag_settings if base_settings else raw_settings):
        path = _parse_setting("app_config", raw_settings["app_config"])
        for name, file_setting in read_config_file(path).items():
            if name in flag_settings and flag_settings[name].value != file_setting.value:
                log.warning("%s: %s overrides the flag --%s", name, file_setting.value_source, name)
            raw_settings[name] = file_setting
    for name in ignored_names:
        raw_settings.pop(name, None)
    return _build_settings(raw_settings)


def _read_variable_settings() -> dict[str, RawSetting]:
    return {
        name: RawSetting(text, get_variable_name(name))
        for name, declaration in DECLARATIONS.items()
        if not declaration.is_file_only and (text := read_variable(get_variable_name(name)))
    }


def _build_settings(raw_settings: Mapping[str, RawSetting]) -> Settings:
    profile = get_profile()
    if profile not in PROFILE_REDIS_URLS:
        raise SettingsError(
            f"GRAPH_ENV is {profile!r}, but must be one of {', '.join(PROFILE_REDIS_URLS)}"
        )
    defaults = {name: declaration.default for name, declaration in DECLARATIONS.items()}
    defaults["redis_url"] = PROFILE_REDIS_URLS[profile]
    values = {
        name: _parse_setting(name, raw_settings.get(name, RawSetting(default, "default")))
        for name, default in defaults.items()
    }
    # With `tenants`, an unreadable file must fail only the tenants that authenticate with it.
    if not values["tenants"]:
        for name in CREDENTIAL_FILE_SETTINGS:
            if name in raw_settings:
                _parse_setting(name, raw_settings[name], parse_readable_path)
    if values["state_dir"]:
        if "redis_url" in raw_settings:
            raise SettingsError(
                f"state_dir (from {raw_settings['state_dir'].value_source}) and redis_url (from "
                f"{raw_settings['redis_url'].value_source}) are set together: keep one"
            )
        values["redis_url"] = build_embedded_address(values["state_dir"])
    try:
        values["redis_url"] = apply_key_prefix(values["redis_url"], values["key_prefix"])
    except ValueError as error:
        raise SettingsError(
            f"redis_url (from {raw_settings['redis_url'].value_source}) {error}"
        ) from None
    if values["outputs"]:
        for name, required_value in VALUES_REQUIRED_BY_OUTPUTS.items():
            if name in raw_settings and values[name] != required_value:
                raise SettingsError(
                    f"{name} ({values[name]!r} from {raw_settings[name].value_source}) must be "
                    f"{required_value} with outputs; remove it"
                )
        values |= VALUES_REQUIRED_BY_OUTPUTS
    return Settings(raw_settings=raw_settings, **values)


def _parse_setting(name: str, raw_setting: RawSetting, parser: Parser[Any] | None = None) -> Any:
    """Parse a value with `parser`, or by default with the parser that `name` declares."""
    declaration = DECLARATIONS[name]
    raw_value, value_source = raw_setting
    try:
        return None if raw_value == "" else (parser or declaration.parser)(raw_value)
    except ValueError as error:
        # A credential setting may hold a secret that was pasted in place of a path.
        is_hidden = declaration.is_secret or name in CREDENTIAL_SETTINGS
        context = f"from {value_source}"
        if isinstance(raw_value, str) and not is_hidden:
            context = f"{raw_value[:MAX_DISPLAY_LENGTH]!r} {context}"
        raise SettingsError(f"{name} ({context}) {error}") from None


def _convert_to_raw_value(value: object) -> RawValue:
    """Convert each scalar in a flag's or a direct call's value to text."""
    if isinstance(value, Mapping):
        return {str(key): _convert_to_raw_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_raw_value(item) for item in value]
    # A container's argument list has no shell to remove the quotes of --name="value".
    return "" if value is None else strip_quotes(str(value))
