"""An emulator's child process, which exchanges pickled messages through its stdin and stdout."""

import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any


class PipeProcess:
    """Runs `python -m` with `arguments`. `send_message` is thread-safe."""

    def __init__(self, *arguments: str) -> None:
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # The parent may still audit the records after SIGINT.
        )
        assert self._process.stdin
        assert self._process.stdout
        self._commands, self._results = self._process.stdin, self._process.stdout
        self.pid = self._process.pid

    def send_message(self, *message: object) -> Any:
        """Return the reply."""
        with self._lock:
            self._commands.write(pickle.dumps(message))
            self._commands.flush()
            return self.receive_result()

    def receive_result(self) -> Any:
        """Raise the result if it is an exception."""
        try:
            result = pickle.load(self._results)  # Trusted: a private pipe to our own child.
        except EOFError:
            raise RuntimeError("The emulator process has exited; see its stderr.") from None
        if isinstance(result, Exception):
            raise result
        return result

    def kill_process(self) -> None:
        self._process.kill()
        self._process.wait()
        self._results.close()
        with suppress(BrokenPipeError):
            self._commands.close()
