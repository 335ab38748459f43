"""Asks before a command deletes something."""

import click

from exporter.cli.rendering.console import print_notice


def confirm_action(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:  # Ctrl-C, or stdin is closed.
        print_notice("")
        return False
