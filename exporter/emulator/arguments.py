"""The command line of `python -m exporter.emulator`."""

import argparse
import math
from pathlib import Path

from .catalog import ALL_SOURCES
from .fleet import CONFIG_NAME, LATE_FRACTION, LATE_SECONDS
from .named_faults import ALL_TENANTS, NAMED_FAULTS

PROGRAM = "python -m exporter.emulator"
DEFAULT_FLEET_RATE = 5
"""High enough that the exporter reports a silence within a minute."""
MAX_TENANT_COUNT = 5000
"""The exporter limits its config file to 1 MB."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Serve an emulated Microsoft Graph, Management Activity API and login service "
        "over HTTPS, until Ctrl-C.",
    )
    add_option = parser.add_argument
    add_option("--host", default="127.0.0.1", help="address to bind (default: %(default)s)")
    add_option("--port", type=_parse_port, default=0, help="default: a free one")
    add_option("--management-port", type=_parse_port, default=0, help="default: a free one")
    add_option(
        "--name", action="append", help="host name for the certificate; the first is Graph's"
    )
    add_option("--directory", type=Path, default=Path(), help="for its files (default: .)")
    add_option(
        "--tenants",
        type=_parse_tenant_count,
        metavar="N",
        help=f"serve N tenants, and write {CONFIG_NAME} for them "
        "(default: serve contoso, and print its variables)",
    )
    add_option(
        "--sources",
        type=_parse_sources,
        default=["signins"],
        metavar="NAME,...",
        help="the sources that have records (default: signins)",
    )
    add_option(
        "--rate",
        type=_parse_amount,
        help=f"records per second and feed, of which {LATE_FRACTION:.0%}% show {LATE_SECONDS} s "
        f"late (default: {DEFAULT_FLEET_RATE} with --tenants, or else 0)",
    )
    add_option(
        "--backlog", type=_parse_amount, default=0, help="seconds ago at which the records begin"
    )
    add_option("--child", action="store_true", help=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", title="commands", prog=PROGRAM)
    _add_fault_actions(
        commands.add_parser(
            "fault",
            help="turn a running emulator's faults on and off",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            epilog="faults:\n"
            + "\n".join(f"  {name:20}{each.description}" for name, each in NAMED_FAULTS.items()),
        )
    )
    return parser


def _add_fault_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    for name, help_text in [
        ("on", "start a fault"),
        ("off", "end a fault"),
        ("list", "show the faults that are on"),
    ]:
        add_argument = actions.add_parser(name, help=help_text).add_argument
        if name != "list":
            add_argument("fault_name", choices=NAMED_FAULTS, metavar="FAULT", help="%(choices)s")
            add_argument("tenant_names", nargs="+", metavar="TENANT", help=f"or {ALL_TENANTS}")
        add_argument(
            "--directory", type=Path, default=argparse.SUPPRESS, help="the emulator's (default: .)"
        )


def _parse_integer(text: str, minimum: int, maximum: int) -> int:
    if not (text.isdecimal() and minimum <= int(text) <= maximum):
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer from {minimum} to {maximum}")
    return int(text)


def _parse_port(text: str) -> int:
    return _parse_integer(text, 0, 65535)


def _parse_tenant_count(text: str) -> int:
    return _parse_integer(text, 1, MAX_TENANT_COUNT)


def _parse_amount(text: str) -> float:
    try:
        amount = float(text)
    except ValueError:
        amount = math.nan
    if not 0 <= amount < 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to a billion")
    return amount


def _parse_sources(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown_names := set(names) - ALL_SOURCES.keys():
        raise argparse.ArgumentTypeError(
            f"unknown source {min(unknown_names)!r}; choose from {', '.join(ALL_SOURCES)}"
        )
    return names
