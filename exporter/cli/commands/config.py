"""The `config` command."""

import os

import click

from exporter.cli.command_classes import Command
from exporter.cli.invocation import Invocation
from exporter.cli.options import json_option
from exporter.cli.rendering.console import build_line, create_table, print_json, print_table
from exporter.cli.rendering.json_documents import serialize_setting
from exporter.settings import DECLARATIONS, VALUES_REQUIRED_BY_OUTPUTS, get_profile
from exporter.settings.declarations import CREDENTIAL_FILE_SETTINGS
from exporter.settings.outputs import OutputConfig
from exporter.settings.parsers import Rate, TimeSpec
from exporter.settings.secret import MASK
from exporter.time_range import format_timestamp


@click.command(
    "config", cls=Command, examples=["--app_config config.yaml", "--json"], settings_help="full"
)
@json_option
def show_config(invocation: Invocation, as_json: bool) -> None:
    """Show each setting and where it came from.

    Secrets are masked. Nothing is contacted, and no credentials are needed.
    """
    settings = invocation.settings
    values = {name: _mask_value(name, getattr(settings, name)) for name in DECLARATIONS}
    if as_json:
        rows = {
            name: serialize_setting(value, settings.get_value_source(name))
            for name, value in values.items()
        }
        print_json({"profile": get_profile(), "settings": rows})
        return
    table = create_table("setting", "value", "from")
    table.columns[0].no_wrap = True
    for name, declaration in DECLARATIONS.items():
        raw_setting = settings.raw_settings.get(name)
        text = raw_setting.value if raw_setting else declaration.default
        if name in VALUES_REQUIRED_BY_OUTPUTS and settings.outputs:
            text = VALUES_REQUIRED_BY_OUTPUTS[name]
        if not isinstance(text, str) or declaration.is_secret or values[name] == MASK:
            text = _format_value(values[name])
        # One row per entry, because in a pipe the longest value sets the width of every row.
        entries = values[name] if name in {"tenants", "outputs"} else None
        texts = map(_format_value, entries) if isinstance(entries, list) and entries else [text]
        value_source = build_line(settings.get_value_source(name))
        for text in texts:
            table.add_row(name, build_line(text), value_source, style="" if raw_setting else "dim")
    print_table(table)


def _mask_value(name: str, value: object) -> object:
    """Convert `value` to JSON types, with every secret at any depth masked."""
    match value:
        case str() if name in DECLARATIONS and DECLARATIONS[name].is_secret:
            return MASK
        # A path that does not exist may be a secret that was pasted in place of one.
        case os.PathLike() if name in CREDENTIAL_FILE_SETTINGS and not os.path.lexists(value):
            return MASK
        case None | int() | float():
            return value
        case TimeSpec(seconds, is_relative):
            return f"{seconds}s" if is_relative else format_timestamp(seconds)
        case Rate(request_count, window_seconds):
            return f"{request_count}/{window_seconds:g}s"
        case OutputConfig():
            return _mask_value(name, value.build_masked_entry())
        case dict() if list(value) == ["name"]:  # A built-in source.
            return value["name"]
        case dict():
            return {key: _mask_value(key, item) for key, item in value.items()}
        case tuple():
            return [_mask_value(name, item) for item in value]
    return str(value)  # `RedisAddress` masks its own password.


def _format_value(value: object) -> str:
    match value:
        case dict():
            items = (f"{key}: {_format_value(item)}" for key, item in value.items())
            return f"{{{', '.join(items)}}}"
        case list():
            return f"[{', '.join(map(_format_value, value))}]"
    return "" if value is None else str(value)
