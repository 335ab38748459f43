# docs/operate.rst describes each cause.
#
# Every worker reports the same values, from the ledger. Aggregate them with max: sum would count
# each record once per worker. The aggregation also drops `cause`, so that a change between two
# causes of one rule does not reset its `for` timer.
groups:
  - name: graph-exporter-deployment
    rules:
      # With several deployments in one Prometheus, copy this rule for each job.
      - alert: GraphExporterDown
        expr: absent(graph_exporter_redis_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker responds to Prometheus.
          remedy: >-
            Start a worker, and read its log if it exits. If workers are running, check
            metrics_port, metrics_host and the network policy.

      # No `for`: the metric counts a worker for only 15 minutes.
      - alert: GraphExporterWorkerLost
        expr: max by (job) (graph_exporter_lost_workers) > 0
        labels: {severity: warning}
        annotations:
          summary: "Workers that stopped without a shutdown: {{ $value }}."
          remedy: >-
            Restart the worker, and look for the cause in its log and its host's, such as an
            out-of-memory kill. Other workers take over its slices.

      - alert: GraphExporterRedisDown
        expr: max by (job) (graph_exporter_redis_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker can read the ledger in Redis.
          remedy: >-
            Start Redis, or correct redis_url; `graph-exporter check` shows the error. Workers and
            beat reconnect automatically.

      - alert: GraphExporterRedisRefusesWrites
        expr: min by (job) (graph_exporter_redis_writable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Redis refuses writes or multi-key scripts, so no record is delivered.
          remedy: >-
            `graph-exporter status` shows Redis's error. For OOM, raise maxmemory or drain the
            record queues. For MISCONF, repair Redis's disk. For CROSSSLOT, set key_prefix to a
            hash tag.

      - alert: GraphExporterConfigReloadFailed
        expr: max by (job) (graph_exporter_config_reload_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker has refused its config file, and keeps its previous settings.
          remedy: >-
            Correct the error that `graph-exporter status` shows. Until then, a worker that restarts
            with this file may not start.

      - alert: GraphExporterRestartRequired
        expr: max by (job, setting) (graph_exporter_config_restart_required) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The new value of {{ $labels.setting }} applies only after a restart.
          remedy: Restart the workers and beat, or revert the setting.

      - alert: GraphExporterStalled
        expr: |
          max by (job) (
            graph_exporter_needs_attention{cause=~"no_worker|unserved_queue|no_schedule"}
          ) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No beat is running, or a task queue has no worker.
          remedy: >-
            Start the process that `graph-exporter status` names, with the same redis_url and
            broker as the others.

      - alert: GraphExporterClockSkew
        expr: max by (job) (graph_exporter_needs_attention{cause="clock_skew"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis's clock is ahead of or behind Graph's.
          remedy: Correct the time on Redis's host.

      - alert: GraphExporterLedgerDamaged
        expr: |
          max by (job) (graph_exporter_unreadable_feeds) > 0
          or
          max by (job) (graph_exporter_needs_attention{cause="ledger_damaged"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A feed's ledger is damaged or in an earlier format, and no worker has repaired it.
          remedy: >-
            Start a worker that has the feed in its settings; `graph-exporter status` names the
            feed. If the feed is no longer needed, run `graph-exporter remove`.

  - name: graph-exporter-feeds
    rules:
      - alert: GraphExporterFeedFailing
        expr: |
          max by (job, tenant, source) (
            graph_exporter_needs_attention{cause=~"read_error|queue_error"}
          ) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.source }} keeps failing."
          remedy: >-
            Correct the error that `graph-exporter status` shows. `graph-exporter check` tests the
            credential, the permissions and the record queue's key.

      - alert: GraphExporterFeedThrottled
        expr: max by (job, tenant, source) (graph_exporter_needs_attention{cause="throttled"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Every request of {{ $labels.tenant }}/{{ $labels.source }} gets 429 or 503.
          remedy: >-
            Stop any other program that uses the same quota, and check Microsoft's service health
            for an outage.

      - alert: GraphExporterConfigConflict
        expr: |
          max by (job, tenant, source) (graph_exporter_needs_attention{cause="config_conflict"}) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: >-
            Workers have different record queues for {{ $labels.tenant }}/{{ $labels.source }}, and
            only one gets records.
          remedy: Finish the rollout, or give each deployment its own Redis database or key_prefix.

      - alert: GraphExporterOutputFailing
        expr: |
          max by (job, tenant, source) (
            graph_exporter_needs_attention{cause=~"output_error|output_stalled|output_unserved"}
          ) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An output of {{ $labels.tenant }}/{{ $labels.source }} confirms no records.
          remedy: >-
            `graph-exporter status` names the output and its error, and `graph-exporter check` tries
            it. The records wait in Redis, and are sent once it works.

      - alert: GraphExporterFeedBlocked
        expr: |
          max by (job, tenant, source) (
            graph_exporter_needs_attention{cause=~"queue_full|queue_blocked|consumer_timeout"}
          ) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.source }} waits for its consumer."
          remedy: >-
            Start or repair the consumer. For a stream, also look for an abandoned group with
            XINFO GROUPS, and for an unacknowledged entry with XPENDING.

      - alert: GraphExporterFeedNoProgress
        expr: max by (job, tenant, source) (graph_exporter_needs_attention{cause="no_progress"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Reads of {{ $labels.tenant }}/{{ $labels.source }} are due, but no page arrives.
          remedy: >-
            Read `graph-exporter slices list` and the workers' log. Restart a worker that holds
            slices without progress.

      - alert: GraphExporterFeedSilent
        expr: max by (job, tenant, source) (graph_exporter_needs_attention{cause="silence"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.tenant }}/{{ $labels.source }} returns no records, which is abnormal for it.
          remedy: >-
            Check Microsoft's service health. The time is read again when records resume. If the
            silence is expected, run `graph-exporter acknowledge`.

      - alert: GraphExporterRereadOverdue
        expr: |
          max by (job, tenant, source) (graph_exporter_needs_attention{cause="reread_overdue"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The last re-read of {{ $labels.tenant }}/{{ $labels.source }} is overdue, so late
            records are missing.
          remedy: >-
            Unless graph_exporter_reread_lag_seconds is falling, look for another program
            that uses the quota, or add a worker.

      # The live lag excludes backfills and replays. After an outage it is high, but falls.
      - alert: GraphExporterFeedFallingBehind
        expr: |
          max by (job, tenant, source) (graph_exporter_live_lag_seconds) > 3600
          unless
          max by (job, tenant, source) (graph_exporter_live_lag_seconds)
            < max by (job, tenant, source) (graph_exporter_live_lag_seconds offset 15m)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.tenant }}/{{ $labels.source }} is {{ $value | humanizeDuration }} behind,
            and not catching up.
          remedy: >-
            Resolve any other alert first. Then run `graph-exporter resume` if the feed is paused,
            and look for a slow consumer or for many requests with status 429.

      # The next three rules do not select by `cause`, which holds only the first that applies.
      - alert: GraphExporterOverQuota
        expr: max by (job, tenant, source) (graph_exporter_quota_share) > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.tenant }}/{{ $labels.source }} and the feeds that share its quota need
            {{ $value | humanizePercentage }} of it.
          remedy: >-
            Set fewer sources, a longer stream_frame, or fewer tenants per app
            registration. More workers do not help.

      - alert: GraphExporterDeadLetters
        expr: max by (job, tenant, source, output) (graph_exporter_output_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            The output {{ $labels.output }} has rejected {{ $value }} records of
            {{ $labels.tenant }}/{{ $labels.source }}.
          remedy: >-
            `graph-exporter dead-letters list` shows the reasons. Correct the destination and run
            `dead-letters retry`, or delete the records with `dead-letters purge`.

      - alert: GraphExporterGap
        expr: max by (job, tenant, source) (graph_exporter_unacknowledged_gaps) > 0
        labels: {severity: critical}
        annotations:
          summary: Records of {{ $labels.tenant }}/{{ $labels.source }} may be missing.
          remedy: >-
            `graph-exporter status` lists each gap. `graph-exporter replay` reads it again if the
            source still has it, and `graph-exporter acknowledge` accepts the loss.
