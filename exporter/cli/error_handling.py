"""Converts every exception into a short message on stderr and an exit code."""

import io
import os
import sys

import click

from exporter.cli.rendering.text import escape_controls
from exporter.settings import SettingsError


def run_command_line(group: click.Group) -> int:
    """Run the command that `sys.argv` names, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(group.main(prog_name="graph-exporter", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        _print_error(error.format_message())
        if error.ctx:
            click.echo(f"See `{error.ctx.command_path} --help`.", err=True)
        return error.exit_code
    except click.ClickException as error:
        _print_error(error.format_message())
        return error.exit_code
    except SettingsError as error:
        _print_error(str(error))
        return 2
    except click.Abort, KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        return 1
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _print_error(f"{type(error).__name__}: {error} (PYTHONDEVMODE=1 shows the traceback)")
        # If writing to stdout failed, Python would report that again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1


def _print_error(message: str) -> None:
    click.echo(f"Error: {escape_controls(message)}", err=True)
