"""Loads a ledger that a release wrote. Its file lists Redis commands, with bytes as Latin-1."""

import json
from pathlib import Path


def load_ledger(harness, file_name):
    harness.redis.flushall()
    for command in json.loads((Path(__file__).parent / file_name).read_text()):
        harness.redis.execute_command(*(argument.encode("latin-1") for argument in command))
    harness.move_time(0)
