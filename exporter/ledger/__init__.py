"""The ledger: the pending time ranges, leases, digests and rate limits that workers share in Redis.

Invariant: every second of a feed is pending, final or a recorded gap. Each change is one script.
"""
