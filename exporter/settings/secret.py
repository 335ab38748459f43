"""A credential of an output, given in the config file or as a path."""

import os
from dataclasses import dataclass, field
from pathlib import Path

MASK = "***"
MAX_SECRET_BYTES = 10_000


@dataclass(frozen=True)
class Secret:
    """Neither `str` nor `repr` shows `value`, which may be a secret even where a path belongs."""

    key: str
    """The key that set it, such as `token` or `token_file`."""
    value: str | Path = field(repr=False)

    def read_value(self) -> str:
        """Return the secret. A file is read on each call. Raises `ValueError`."""
        if isinstance(self.value, str):
            return self.value
        try:
            with self.value.open("rb") as file:
                content = file.read(MAX_SECRET_BYTES + 1)
        except OSError as error:
            raise ValueError(f"{self.key} cannot be read: {error.strerror}") from None
        text = content.decode("utf-8-sig", "replace").strip()
        if not text:
            raise ValueError(f"{self.key} is empty")
        if len(content) > MAX_SECRET_BYTES or not text.isprintable() or "\ufffd" in text:
            raise ValueError(f"{self.key} must hold only the secret, as one line of UTF-8 text")
        return text

    def __str__(self) -> str:
        is_existing_path = isinstance(self.value, Path) and os.path.lexists(self.value)
        return str(self.value) if is_existing_path else MASK
