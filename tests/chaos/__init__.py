"""Runs three workers and two beats under live traffic, and injects random faults.

    python -m tests.chaos --seeds 1-20 --seconds 60 --jobs 2

A seed selects the faults, but not how they interleave with the work. Whenever the status is `ok`,
each record before `final_until` must have arrived. After the given time all faults are cleared,
and the consumer must have each of the emulator's records exactly once. On every fourth seed Redis
also loses its data: then records may repeat, but none may be missing.

Every third seed has three outputs in place of the consumer, and also breaks their destinations.
Each must hold every record. Splunk may hold one twice, and Elasticsearch never does.
The other seeds also run one of the five Microsoft 365 sources, under the same checks.

Every fifth seed runs on a Redis Cluster, with slot migrations and manual failovers. Except on seed
10, primaries are also killed and frozen, and a replica that lacks the last writes is promoted. The
consumer may then get twice only what it took during those writes, and a file may repeat records.
"""
