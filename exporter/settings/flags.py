"""The settings as command-line flags, for worker, beat and `graph-exporter`."""

import click

from exporter.settings.declarations import DECLARATIONS, Declaration, get_variable_name
from exporter.settings.parsers import parse_boolean


class UsageFailure(click.ClickException):
    """Ends a command with one line on stderr and the exit code for invalid settings."""

    exit_code = 2


def build_flags() -> list[click.Option]:
    """Build a flag for each setting. None has a default, so an absent flag is None."""
    return [
        _build_flag(name, declaration)
        for name, declaration in DECLARATIONS.items()
        if not declaration.is_file_only
    ]


def _build_flag(name: str, declaration: Declaration) -> click.Option:
    spellings = dict.fromkeys([name, name.replace("_", "-")])
    default_suffix = f"; default {declaration.default}" if declaration.default else ""
    help_text = f"{declaration.help} [{get_variable_name(name)}{default_suffix}]"
    if declaration.parser is parse_boolean:
        flags = [f"--{spelling}/--no-{spelling}" for spelling in spellings]
        return click.Option([name, *flags], default=None, help=help_text)
    flags = [f"--{spelling}" for spelling in spellings]
    return click.Option([name, *flags], metavar="VALUE", help=help_text)
