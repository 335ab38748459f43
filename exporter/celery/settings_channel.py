"""Passes reloaded settings from a worker's main process to the processes of its pool.

They do not read the file themselves, because it may have changed again, or be broken by then.
"""

import mmap
import pickle
import struct

from xxhash import xxh3_64_intdigest

from exporter.settings import Settings

CAPACITY_BYTES = 32_000_000
"""Above the size of the largest config file's settings. Pages are allocated on first use."""
HEADER = struct.Struct("QQ")
"""The payload's digest and length."""


class SettingsChannel:
    """Anonymous memory, which only the processes that are forked after its creation share."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, CAPACITY_BYTES)
        self._received_digest = 0

    def publish_settings(self, settings: Settings, *, is_follower: bool) -> None:
        payload = pickle.dumps((settings, is_follower))
        self._memory[HEADER.size : HEADER.size + len(payload)] = payload
        HEADER.pack_into(self._memory, 0, xxh3_64_intdigest(payload), len(payload))

    def receive_settings(self) -> tuple[Settings, bool] | None:
        """Return the last `(settings, is_follower)`, unless this process has received them."""
        digest, length = HEADER.unpack_from(self._memory)
        if digest == self._received_digest:
            return None
        payload = self._memory[HEADER.size : HEADER.size + length]
        if xxh3_64_intdigest(payload) != digest:  # The main process is writing.
            return None
        self._received_digest = digest
        update: tuple[Settings, bool] = pickle.loads(payload)
        return update


SETTINGS_CHANNEL = SettingsChannel()
