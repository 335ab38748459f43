"""Removes the functions that a script includes and never calls.

Lua allows 200 local variables per function, and each shared function is one in the main chunk.
"""

import re
from collections import Counter
from functools import cache

_FUNCTION_PATTERN = re.compile(r"(?m)^local function (\w+)\(.*\)\n(?:(?: .*)?\n)*?end$")
_WORD_PATTERN = re.compile(r"\w+")
_COMMENT_LINE_PATTERN = re.compile(r"(?m)^ *--.*")


@cache
def remove_unused_functions(source: str) -> str:
    """Blank each top-level function whose name occurs once. Line numbers do not change."""
    while True:
        word_counts = Counter(_WORD_PATTERN.findall(_COMMENT_LINE_PATTERN.sub("", source)))
        unused = [each for each in _FUNCTION_PATTERN.finditer(source) if word_counts[each[1]] == 1]
        if not unused:
            return source
        for match in reversed(unused):
            source = source[: match.start()] + "\n" * match[0].count("\n") + source[match.end() :]
