"""`python -m benchmarks [SUITE...]` runs the named suites, or all, and prints a table for each."""

import os
import platform
import signal
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import export, fleet, m365, outputs, quota, race, scale, scheduling, variants

SUITES = {
    "race": race,
    "quota": quota,
    "scheduling": scheduling,
    "fleet": fleet,
    "outputs": outputs,
    "m365": m365,
    "scale": scale,
    "variants": variants,
    "export": export,
}


@click.command(help=__doc__)
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--baseline", metavar="REV", help="Also race the worker of this git revision.")
@click.option(
    "--rounds",
    "round_count",
    type=click.IntRange(min=1),
    default=5,
    show_default=True,
    help="How often the race runs each client.",
)
@click.option("--plain-only", is_flag=True, help="Race no other peer than the plain script.")
@click.option("--chart", "chart_path", type=Path, help="Draw the race's result to this SVG file.")
def main(suites, **race_options):
    # KeyboardInterrupt unwinds the deployments, which kills their child processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(width=120)
    console.print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    )
    for name in suites or SUITES:
        suite = SUITES[name]
        table = Table(*suite.HEADERS, title=suite.__doc__.splitlines()[0], box=box.SIMPLE_HEAD)
        with console.status(name):
            for row in suite.generate_rows(**race_options if suite is race else {}):
                table.add_row(*row)
        console.print(table)


main()
