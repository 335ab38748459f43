"""The request limits, as sliding windows in which throttled requests count too."""

import time
from collections import deque
from typing import NamedTuple

from .model import App, Options


class _Limit(NamedTuple):
    group: str
    request_count: int
    window_seconds: int
    per_app: bool = True
    per_tenant: bool = True


_LIMITS = [
    _Limit("reports", 5, 10),
    _Limit("reports", 122, 10, per_tenant=False),
    _Limit("protection", 1, 1, per_app=False),
    _Limit("security", 150, 60),
    _Limit("intune", 1000, 20),
    _Limit("traces", 100, 300, per_app=False),
    _Limit("announcements", 240, 60),
    _Limit("announcements", 800, 3600),
    _Limit("network", 150, 60),  # undocumented
    _Limit("management", 2000, 60, per_app=False),
    # What other tenants leave of the pool for requests without a PublisherIdentifier.
    _Limit("management_shared", 20, 60, per_app=False, per_tenant=False),
]


class Quota:
    def __init__(self) -> None:
        self._arrivals: dict[object, deque[float]] = {}

    def count_request(self, group: str, app: App, options: Options) -> float:
        """Count a request against the limits of `group`.

        Return the seconds until a retry is allowed if it exceeds a limit, and otherwise 0.
        """
        now, is_throttled, retry_after = time.monotonic(), False, 0.0
        for limit in _LIMITS:
            if limit.group != group:
                continue
            scope = limit, limit.per_app and app.client_id, limit.per_tenant and app.tenant
            arrivals = self._arrivals.setdefault(scope, deque(maxlen=limit.request_count))
            # `quota_factor` scales the window, because a scaled count may not be an integer.
            window = limit.window_seconds / options.time_scale / options.quota_factor
            is_throttled |= len(arrivals) == limit.request_count and now < arrivals[0] + window
            arrivals.append(now)
            if len(arrivals) == limit.request_count:
                retry_after = max(retry_after, arrivals[0] + window - now)
        return retry_after if is_throttled else 0
