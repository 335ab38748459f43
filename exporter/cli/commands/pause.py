"""The `pause` command and its inverse, `resume`."""

import click

from exporter.cli.command_classes import Command
from exporter.cli.invocation import Invocation
from exporter.cli.options import add_feed_filters, json_option
from exporter.cli.rendering.console import print_json, print_line
from exporter.cli.rendering.json_documents import serialize_feed_name


@click.command("pause", cls=Command, examples=["", "--tenant-name contoso"])
@add_feed_filters
@json_option
def pause_feeds(invocation: Invocation, as_json: bool) -> None:
    """Stop reading feeds. Their time remains pending.

    Slices that are being read finish.
    """
    _set_paused(invocation, as_json, is_paused=True)


@click.command("resume", cls=Command, examples=["", "--tenant-name contoso"])
@add_feed_filters
@json_option
def resume_feeds(invocation: Invocation, as_json: bool) -> None:
    """Read paused feeds again, from where they stopped."""
    _set_paused(invocation, as_json, is_paused=False)


def _set_paused(invocation: Invocation, as_json: bool, *, is_paused: bool) -> None:
    from exporter.cli.ledger_session import open_session

    with open_session(invocation, is_write=True) as session:
        changes = session.admin.set_paused(session.feed_ids, is_paused=is_paused)
    results = list(zip(session.feeds, changes, strict=True))
    if as_json:
        rows = [
            serialize_feed_name(feed.config) | {"paused": is_paused, "changed": is_changed}
            for feed, is_changed in results
        ]
        print_json({"feeds": rows})
        return
    changed_text = "paused" if is_paused else "resumed"
    unchanged_text = "was paused already" if is_paused else "was not paused"
    for feed, is_changed in results:
        print_line(f"{feed.config.name}: {changed_text if is_changed else unchanged_text}")
