"""Ends a worker whose shutdown hangs, for example on an unresponsive Redis.

A shutdown releases the leases first, and any others expire, so a forced exit loses no record.
"""

import os
import signal

SHUTDOWN_TIMEOUT_SECONDS = 8
"""Docker sends SIGKILL after 10."""


def start_shutdown_deadline(exitcode: int, **_: object) -> None:
    """Receives `worker_shutting_down` in a signal handler, where gevent cannot start a timer."""

    def exit_process(*_: object) -> None:
        message = f"worker: shutdown timed out after {SHUTDOWN_TIMEOUT_SECONDS} s; exiting\n"
        os.write(2, message.encode())
        os._exit(exitcode)

    signal.signal(signal.SIGALRM, exit_process)
    # A second signal does not extend the deadline.
    signal.alarm(signal.alarm(0) or SHUTDOWN_TIMEOUT_SECONDS)
