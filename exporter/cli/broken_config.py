"""Lets `status` read the ledger with the config file that the running workers have refused."""

from contextlib import suppress
from dataclasses import replace

import click

from exporter.cli.invocation import Invocation
from exporter.cli.ledger_session import connect_ledger
from exporter.ledger.reload_reports import read_reload_reports
from exporter.settings import SettingsError
from exporter.settings.reload import get_config_path_text


def accept_refused_config(invocation: Invocation) -> Invocation:
    """Return an invocation whose settings load. Raises their error unless a worker reports one."""
    try:
        _ = invocation.settings
    except SettingsError:
        fallback = replace(invocation, has_only_address=True)
        with suppress(SettingsError, click.ClickException):
            if get_config_path_text(invocation.flags):
                with connect_ledger(fallback.settings) as scripts:
                    reports = read_reload_reports(scripts, scripts.get_time())
                if any(report.error for report in reports):
                    return fallback
        raise
    return invocation
