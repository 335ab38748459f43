"""One app's subscriptions in one tenant, and the time for which they have no content."""

import math
import time
from dataclasses import dataclass, field

from ..catalog import MANAGEMENT_SOURCES
from ..model import Options, SubscriptionState
from ..timestamps import convert_seconds
from .errors import build_management_error


@dataclass
class Subscription:
    state: SubscriptionState = "enabled"
    disabled_time: float = 0
    first_content_time: float = 0
    unlisted_ranges: list[tuple[int, int]] = field(default_factory=list)  # half-open timestamps

    def require_enabled(self) -> None:
        if self.state != "enabled":
            raise build_management_error("AF20022" if self.state == "missing" else "AF20023")


class AppSubscriptions:
    def __init__(self, options: Options) -> None:
        self.by_source = {name: Subscription() for name in MANAGEMENT_SOURCES}
        self._options = options
        self._last_start_time = -math.inf

    def set_state(self, source: str, state: SubscriptionState, since: float | None = None) -> None:
        subscription = self.by_source[source]
        subscription.state = state
        subscription.disabled_time = time.time() if since is None else since

    def start_subscription(self, source: str) -> None:
        """The minimum interval between starts applies across content types."""
        subscription, options, now = self.by_source[source], self._options, time.time()
        wait_seconds = self._last_start_time + options.subscription_start_interval_seconds - now
        if wait_seconds > 0:
            minutes, seconds = divmod(math.ceil(wait_seconds), 60)
            raise build_management_error(
                "429",
                "Too many frequent subscription start requests. "
                f"Please retry after {minutes}m {seconds}s.",
            )
        self._last_start_time = now
        if subscription.state == "enabled":
            raise build_management_error("AF20024")
        if subscription.state == "missing":
            start, end = 0.0, now - options.subscription_lookback_seconds
            subscription.first_content_time = now + options.first_content_delay_seconds
        else:
            start, end = subscription.disabled_time, now
        subscription.unlisted_ranges.append((convert_seconds(start), convert_seconds(end)))
        subscription.state = "enabled"
