"""Text from Graph or Redis cannot control the terminal."""

import json
import re

import pytest

from exporter.time_range import format_timestamp
from tests.cli.support import TERMINAL_VARIABLES, create_feeds, fail_oldest_slice, run_command
from tests.deployment import QUEUE_KEY

CONTROL_TEXT = "[/bold][link=x]\x1b]0;title\x07\x1b[2J\x9b2J\u202e:smile:"


@pytest.mark.parametrize("variables", [{}, TERMINAL_VARIABLES], ids=["pipe", "terminal"])
def test_markup_and_control_characters_are_escaped(deployment, variables):
    create_feeds(deployment)
    slice_id = format_timestamp(fail_oldest_slice(deployment, CONTROL_TEXT).start)
    record = json.dumps({"name": CONTROL_TEXT}, ensure_ascii=False)
    deployment.redis.rpush(QUEUE_KEY, CONTROL_TEXT, b"\xff\n", record)
    for arguments in ["status", "slices list", f"slices show {slice_id}", "tail"]:
        output = run_command(deployment, *arguments.split(), **variables).stdout
        text = re.sub(r"\x1b\[[\d;]*m", "", output)
        assert "[/bold][link=x]" in text
        assert ":smile:" in text
        assert text.replace("\n", "").isprintable()
    assert json.loads(text.strip().splitlines()[-1]) == {"name": CONTROL_TEXT}
