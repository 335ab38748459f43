"""Creates, advances, migrates and repairs feeds. The scripts' headers give the details."""

import secrets
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from exporter.ledger.models import FeedConfig, FeedSummary, RangeKind
from exporter.ledger.scripts import Argument, ScriptRunner

_decode_summary = msgspec.json.Decoder(FeedSummary).decode
_encode_json = msgspec.json.Encoder().encode


class Registration(NamedTuple):
    """A worker's config of a feed; see lua/configure_feed.lua."""

    config: FeedConfig
    format_1_identity: str
    start_time: int | None = None
    start_kind: RangeKind | None = None


class FeedRegistry:
    def __init__(self, scripts: ScriptRunner, config_id: str) -> None:
        """`config_id` identifies the worker's feed settings."""
        self._scripts = scripts
        self._config_id = config_id

    def summarize_feeds(self, feed_ids: Iterable[str]) -> tuple[dict[str, FeedSummary], list[str]]:
        """Return the summaries of the intact feeds, and the ids that need `repair_feeds`."""
        replies, damaged_ids = self._scripts.run_isolated(
            "summarize_feed", {feed_id: (self._config_id, feed_id) for feed_id in feed_ids}
        )
        summaries = {feed_id: _decode_summary(reply) for feed_id, reply in replies.items() if reply}
        damaged_ids += [feed_id for feed_id, summary in summaries.items() if summary.needs_repair]
        return {
            key: value for key, value in summaries.items() if not value.needs_repair
        }, damaged_ids

    def configure_feeds(self, registrations: Iterable[Registration]) -> list[str]:
        """Return the ids of the feeds that did not exist."""
        arguments: dict[str, Sequence[Argument]] = {
            config.id: (
                *(_encode_json(config), self._config_id, secrets.token_hex(8)),
                *(start_time, start_kind, format_1_identity),
            )
            for config, format_1_identity, start_time, start_kind in registrations
        }
        results, _ = self._scripts.run_isolated("configure_feed", arguments)
        return [feed_id for feed_id, result in results.items() if result == b"created"]

    def override_config(self, config: FeedConfig, config_id: str | None) -> None:
        self._scripts.run_isolated(
            "override_config", {config.id: (_encode_json(config), config_id)}
        )

    def advance_watermarks(self) -> None:
        """Enqueue the time up to `now - timelag` in every active feed.

        Feeds are served in this order, which is by source. If it were by tenant, the live reads of
        an app's last tenant would take all of its quota in the time that is left for backlogs.
        """
        feed_ids = sorted(self._scripts.list_feed_ids(), key=lambda each: each.partition("/")[2])
        self._scripts.run_isolated(
            "advance_watermark", dict.fromkeys(feed_ids, (self._config_id,)), repair_on_error=True
        )

    def repair_feeds(self, feed_ids: Sequence[str]) -> dict[str, str]:
        """Return by feed id `migrated`, or the result of lua/repair_feed.lua."""
        migrated, _ = self._scripts.run_isolated("migrate_format_1", dict.fromkeys(feed_ids, ()))
        migrated_ids = [feed_id for feed_id, was_migrated in migrated.items() if was_migrated]
        repaired, _ = self._scripts.run_isolated(
            "repair_feed", {key: (key,) for key in migrated if key not in migrated_ids}
        )
        results = {feed_id: result.decode() for feed_id, result in repaired.items()}
        return results | dict.fromkeys(migrated_ids, "migrated")

    def restore_feed(self, lost: FeedSummary, resume_from: int) -> None:
        """Apply `lost`, the last summary of a lost feed, to the feed that replaced it."""
        arguments = resume_from, lost.start_time, int(lost.is_paused), lost.baseline
        self._scripts.run_on_feed("restore_feed", lost.config.id, *arguments)

    def unconfigure_feeds(self, feed_ids: Iterable[str]) -> None:
        self._scripts.run_isolated("unconfigure_feed", dict.fromkeys(feed_ids, ()))

    def delete_unused_feeds(self, feed_ids: Iterable[str]) -> None:
        self._scripts.run_isolated("delete_unused_feed", dict.fromkeys(feed_ids, ()))
