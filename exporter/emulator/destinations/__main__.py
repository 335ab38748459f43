"""The child process of `DestinationEmulator`. It exits when its stdin closes."""

import os
import pickle
import shutil
import sys
import threading
from contextlib import suppress

from .server import Server


def main() -> None:
    output_type, options, ca_bundle = pickle.load(sys.stdin.buffer)
    server = Server(output_type, options, ca_bundle)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    result: object = server.server_port
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(result, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            result = server.execute_command(*pickle.load(sys.stdin.buffer))
    # A killed parent cannot remove the directory itself.
    shutil.rmtree(ca_bundle.parent, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
