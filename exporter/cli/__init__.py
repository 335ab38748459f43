"""The `graph-exporter` command.

A module in `commands` imports Redis, HTTP and Celery code only inside its command's function. That
keeps `--help` fast, and lets `run` apply gevent's patches before ssl is imported.
"""

import sys


def main() -> None:
    try:
        from exporter.cli.commands import root_group
        from exporter.cli.error_handling import run_command_line
    except KeyboardInterrupt:
        sys.exit(1)
    sys.exit(run_command_line(root_group))
