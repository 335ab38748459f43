"""The result of one check."""

from typing import Literal, NamedTuple

type Result = Literal["ok", "warning", "failed", "skipped"]


class Finding(NamedTuple):
    result: Result
    subject: str
    detail: str
    """What was found, with the remedy if the error identifies one."""
