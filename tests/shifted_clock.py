"""Shifts the wall clock of a running process. libfaketime cannot load into Redis with jemalloc."""

import struct
import subprocess
from pathlib import Path


class ShiftedClock:
    """The wall clock of the processes that start with `environment`. Needs Linux and `cc`."""

    def __init__(self, directory):
        directory.mkdir()
        library_path, self._offset_path = directory / "shifted_clock.so", directory / "offset"
        source_path = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library_path, source_path], check=True)
        self._offset_path.touch()
        self.set_offset(0)
        self.environment = {
            "LD_PRELOAD": str(library_path),
            "CLOCK_OFFSET_FILE": str(self._offset_path),
        }

    def set_offset(self, seconds):
        """Set the clock `seconds` ahead of the real one, with immediate effect."""
        with self._offset_path.open("r+b") as file:  # Truncating a mapped file causes SIGBUS.
            file.write(struct.pack("q", seconds))
