"""Strict local stand-ins for Splunk's HTTP Event Collector, the `_bulk` API and an HTTP receiver.

They are the outputs' test oracle, and share no code with them. `DestinationEmulator` runs one as a
child process.
"""

from .handle import DestinationEmulator

__all__ = ["DestinationEmulator"]
