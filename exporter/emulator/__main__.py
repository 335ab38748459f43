"""Runs the emulator standalone or as the child of an `Emulator`, or changes its faults."""

import os
import pickle
import resource
import shlex
import shutil
import signal
import sys
import time
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

import gevent
from gevent.event import Event
from gevent.socket import wait_read

from .arguments import DEFAULT_FLEET_RATE, PROGRAM, build_parser
from .control_socket import send_fault_change, serve_control_socket
from .fleet import LATE_FRACTION, LATE_SECONDS, build_apps, write_config
from .model import App, Traffic
from .named_faults import FaultController
from .server import Server


def main() -> None:
    parser = build_parser()
    args = parser.parse_args()
    if args.command == "fault":
        try:
            _change_faults(args)
        except ValueError as error:
            parser.exit(2, f"Error: {error}\n")
        except OSError as error:
            reason = f"{error.strerror or error}; check --directory"
            parser.exit(1, f"Error: no emulator responds in {args.directory.resolve()}: {reason}\n")
        return
    try:
        (_run_child if args.child else _run_standalone)(args)
    except OSError as error:
        parser.exit(1, f"Cannot start the emulator: {error}\n")


def _change_faults(args: Namespace) -> None:
    change = None
    if args.action != "list":
        change = {
            "fault_name": args.fault_name,
            "tenant_names": args.tenant_names,
            "is_enabled": args.action == "on",
        }
    faults = send_fault_change(args.directory, change)
    print("\n".join(map("  ".join, faults)) or "No fault is on.")


def _start_server(args: Namespace) -> Server:
    with suppress(ValueError, OSError):  # A load test exceeds the default limit of 1,024 files.
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # Two host names expose a client that confuses `login_url` with `api_url`.
    host_names = args.name or ["127.0.0.1", "localhost"]
    return Server(args.host, args.port, args.management_port, host_names, log_requests=args.child)


def _publish_addresses(server: Server, directory: Path) -> dict[str, str]:
    """Write the CA bundle, and return the settings that point an exporter at `server`."""
    return {
        "api_url": server.api_url,
        "login_url": server.login_url,
        "ca_bundle": str(server.write_ca_bundle(directory).resolve()),
        "management_url": server.management_url,
    }


def _run_standalone(args: Namespace) -> None:
    stop_event = Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        gevent.signal_handler(signal_number, stop_event.set)
    server, start_time = _start_server(args), int(time.time() - args.backlog)
    apps = build_apps(args.tenants) if args.tenants else {"contoso": App()}
    rate = DEFAULT_FLEET_RATE if args.tenants and args.rate is None else args.rate
    for app in apps.values():
        server.service.add_tenant(app)
        for source in args.sources if rate else ():
            traffic = Traffic(start_time, rate=rate, tenant=app.tenant, source=source)
            traffic.late_fraction, traffic.late_seconds = LATE_FRACTION, LATE_SECONDS
            server.service.add_traffic(traffic)

    controller = FaultController(server.service, {name: app.tenant for name, app in apps.items()})
    with serve_control_socket(args.directory, controller):
        addresses = _publish_addresses(server, args.directory)
        if args.tenants:
            config_path = write_config(args.directory, addresses, apps, args.sources, start_time)
            _print_instructions(config_path, list(apps))
        else:
            for name, value in (App().get_credentials() | addresses).items():
                print(f"GRAPH_{name.upper()}={value}", flush=True)
        stop_event.wait()


def _print_instructions(config_path: Path, tenant_names: list[str]) -> None:
    config_flag = shlex.join(["--app_config", str(config_path)])
    directory_flag = shlex.join(["--directory", str(config_path.parent)])
    first_name, *other_names = tenant_names
    print(
        f"Serving {' to '.join([first_name, *other_names[-1:]])} until Ctrl-C. In other terminals:",
        f"graph-exporter run {config_flag}",
        f"graph-exporter status {config_flag}",
        f"{PROGRAM} fault on expired_secret {first_name} {directory_flag}",
        sep="\n  ",
        flush=True,
    )


def _run_child(args: Namespace) -> None:
    server = _start_server(args)
    with suppress(EOFError, BrokenPipeError):
        _serve_commands(server, _publish_addresses(server, args.directory))
    # A killed parent cannot remove the directory itself.
    shutil.rmtree(args.directory, ignore_errors=True)
    os._exit(0)


def _serve_commands(server: Server, addresses: dict[str, str]) -> None:
    """Send `addresses` to the parent, then execute its commands until stdin closes."""
    result: object = addresses
    while True:
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        wait_read(sys.stdin.fileno())
        command, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = getattr(server.service, command)(*arguments)
        except Exception as error:
            result = error


if __name__ == "__main__":
    main()
