"""The `acknowledge` command."""

import click

from exporter.cli.command_classes import Command
from exporter.cli.invocation import Invocation
from exporter.cli.options import add_feed_filters, json_option
from exporter.cli.rendering.console import print_json, print_line
from exporter.cli.rendering.json_documents import serialize_feed_name
from exporter.cli.rendering.text import format_count


@click.command("acknowledge", cls=Command, examples=["", "--tenant-name contoso --source signins"])
@add_feed_filters
@json_option
def acknowledge_gaps(invocation: Invocation, as_json: bool) -> None:
    """Accept gaps and abnormal silences.

    They no longer keep a feed from being ok. `status` still lists the gaps, and `replay` can still
    read them.
    """
    from exporter.cli.ledger_session import open_session

    with open_session(invocation, is_write=True) as session:
        results = session.admin.acknowledge_gaps(session.feed_ids)
    rows = []
    for feed, (gap_count, had_silence) in zip(session.feeds, results, strict=True):
        rows.append(serialize_feed_name(feed.config) | {"gaps": gap_count, "silence": had_silence})
        if not as_json:
            print_line(f"{feed.config.name}: {_describe_result(gap_count, had_silence)}")
    if as_json:
        print_json({"feeds": rows})


def _describe_result(gap_count: int, had_silence: bool) -> str:
    items = [format_count(gap_count, "gap")] if gap_count else []
    items += ["an abnormal silence"] if had_silence else []
    return f"acknowledged {' and '.join(items)}" if items else "nothing to acknowledge"
