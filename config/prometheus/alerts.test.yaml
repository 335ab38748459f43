# promtool test rules alerts.test.yaml. A series has one value a minute.
rule_files: [alerts.yaml]

tests:
  - name: a healthy deployment fires no alert
    interval: 1m
    input_series:
      - {series: 'graph_exporter_redis_up{instance="a"}', values: 1x120}
      - {series: 'graph_exporter_redis_writable{instance="a"}', values: 1x120}
      - {series: 'graph_exporter_lost_workers{instance="a"}', values: 0x120}
      - {series: 'graph_exporter_unreadable_feeds{instance="a"}', values: 0x120}
      - {series: 'graph_exporter_config_reload_failed{instance="a"}', values: 0x120}
      - {series: 'graph_exporter_needs_attention{instance="a", cause="none"}', values: 0x120}
      - {series: 'graph_exporter_live_lag_seconds{instance="a"}', values: 150x120}
      - {series: 'graph_exporter_unacknowledged_gaps{instance="a"}', values: 0x120}
      # Two workers that each report 60% do not add up to 120%.
      - {series: 'graph_exporter_quota_share{instance="a"}', values: 0.6x120}
      - {series: 'graph_exporter_quota_share{instance="b"}', values: 0.6x120}
    promql_expr_test:
      - {expr: &ever_active "count_over_time(ALERTS[2h])", eval_time: 2h}

  - name: a dead worker, one of several, fires GraphExporterWorkerLost
    interval: 1m
    input_series:
      - {series: 'graph_exporter_redis_up{instance="a"}', values: 1 stale}
      - {series: 'graph_exporter_redis_up{instance="b"}', values: 1x20}
      - {series: 'graph_exporter_lost_workers{instance="b"}', values: 0 1x14 0x4}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="GraphExporterWorkerLost"}', value: 1}
      - {expr: ALERTS, eval_time: 16m}

  - name: the last dead worker fires GraphExporterDown
    interval: 1m
    input_series:
      - {series: 'graph_exporter_redis_up{instance="a"}', values: 1 stale}
      - {series: 'graph_exporter_redis_up{instance="b"}', values: 1x10 stale}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 15m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="GraphExporterDown"}', value: 1}

  - name: Redis is down only when no worker can read it
    interval: 1m
    input_series:
      - {series: 'graph_exporter_redis_up{instance="a"}', values: 0x20}
      - {series: 'graph_exporter_redis_up{instance="b"}', values: 1x10 0x10}
    promql_expr_test:
      # The other tests omit graph_exporter_redis_up, so this query excludes the alert on its absence.
      - expr: &firing >-
          count by (alertname, tenant, source)
          (ALERTS{alertstate="firing", alertname!="GraphExporterDown"})
        eval_time: 15m
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="GraphExporterRedisDown"}', value: 1}

  - name: an unreadable feed fires GraphExporterLedgerDamaged
    interval: 1m
    input_series:
      - {series: graph_exporter_unreadable_feeds, values: 1x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterLedgerDamaged"}', value: 1}

  - name: a stall is one alert, however many feeds it stops
    interval: 1m
    input_series:
      - {series: 'graph_exporter_needs_attention{source="signins", cause="no_schedule"}', values: 1x5}
      - {series: 'graph_exporter_needs_attention{source="alerts", cause="no_schedule"}', values: 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterStalled"}', value: 1}

  - name: a change of worker or cause does not reset an alert's timer, and a brief failure fires none
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{instance="a", source="signins", cause="read_error"}
        values: 1x9 stale
      - series: graph_exporter_needs_attention{instance="b", source="signins", cause="queue_error"}
        values: _x8 1x10
      - series: graph_exporter_needs_attention{instance="b", source="alerts", cause="read_error"}
        values: _x8 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GraphExporterFeedFailing", source="signins"}', value: 1}

  - name: a growing live lag fires an alert, and a falling one does not
    interval: 1m
    input_series:
      - {series: 'graph_exporter_live_lag_seconds{tenant="t", source="signins"}', values: 3600+60x60}
      - {series: 'graph_exporter_live_lag_seconds{tenant="t", source="alerts"}', values: 90000-900x60}
    alert_rule_test:
      - {alertname: GraphExporterFeedFallingBehind, eval_time: 30m}
      - alertname: GraphExporterFeedFallingBehind
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, tenant: t, source: signins}
            exp_annotations:
              summary: t/signins is 2h 0m 0s behind, and not catching up.
              remedy: >-
                Resolve any other alert first. Then run `graph-exporter resume` if the feed is
                paused, and look for a slow consumer or for many requests with status 429.

  - name: a backfill fires no alert, even while its oldest second stays unread
    interval: 1m
    input_series:
      - {series: graph_exporter_redis_up, values: 1x120}
      - {series: 'graph_exporter_needs_attention{cause="backlog"}', values: 0x120}
      - {series: graph_exporter_lag_seconds, values: 600000+60x120}
      - {series: graph_exporter_live_lag_seconds, values: 150x120}
    promql_expr_test:
      - {expr: *ever_active, eval_time: 2h}

  - name: a gap that an operator requested fires no alert
    interval: 1m
    input_series:
      - {series: graph_exporter_redis_up, values: 1x120}
      - {series: graph_exporter_gaps, values: 0x60 1x59}
      - {series: graph_exporter_gap_seconds, values: 0x60 300x59}
      - {series: graph_exporter_unacknowledged_gaps, values: 0x120}
    promql_expr_test:
      - {expr: *ever_active, eval_time: 2h}

  - name: a gap fires from the first scrape until it is acknowledged, even on a paused feed
    interval: 1m
    input_series:
      - {series: 'graph_exporter_needs_attention{source="signins", cause="paused"}', values: 0x200}
      - {series: 'graph_exporter_unacknowledged_gaps{source="signins"}', values: _x10 1x169 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: &gap_alert
          - {labels: '{alertname="GraphExporterGap", source="signins"}', value: 1}
      - {expr: *firing, eval_time: 179m, exp_samples: *gap_alert}
      - {expr: *firing, eval_time: 180m}

  # One test for each cause that needs attention.

  - name: redis_error fires GraphExporterRedisRefusesWrites after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="redis_error"}
        values: 1x5
      - {series: 'graph_exporter_redis_writable', values: 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterRedisRefusesWrites"}', value: 1}

  - name: no_worker fires GraphExporterStalled after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="no_worker"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterStalled"}', value: 1}

  - name: unserved_queue fires GraphExporterStalled after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="unserved_queue"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterStalled"}', value: 1}

  - name: no_schedule fires GraphExporterStalled after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="no_schedule"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterStalled"}', value: 1}

  - name: clock_skew fires GraphExporterClockSkew after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="clock_skew"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterClockSkew"}', value: 1}

  - name: ledger_damaged fires GraphExporterLedgerDamaged after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="ledger_damaged"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterLedgerDamaged"}', value: 1}

  - name: read_error fires GraphExporterFeedFailing after 15 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="read_error"}
        values: 1x15
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GraphExporterFeedFailing", tenant="t", source="signins"}', value: 1}

  - name: queue_error fires GraphExporterFeedFailing after 15 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="queue_error"}
        values: 1x15
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GraphExporterFeedFailing", tenant="t", source="signins"}', value: 1}

  - name: throttled fires GraphExporterFeedThrottled after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="throttled"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterFeedThrottled", tenant="t", source="signins"}', value: 1}

  - name: config_conflict fires GraphExporterConfigConflict after 15 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="config_conflict"}
        values: 1x15
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GraphExporterConfigConflict", tenant="t", source="signins"}', value: 1}

  - name: queue_full fires GraphExporterFeedBlocked after 15 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="queue_full"}
        values: 1x15
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GraphExporterFeedBlocked", tenant="t", source="signins"}', value: 1}

  - name: queue_blocked fires GraphExporterFeedBlocked after 15 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="queue_blocked"}
        values: 1x15
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GraphExporterFeedBlocked", tenant="t", source="signins"}', value: 1}

  - name: consumer_timeout fires GraphExporterFeedBlocked after 15 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="consumer_timeout"}
        values: 1x15
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GraphExporterFeedBlocked", tenant="t", source="signins"}', value: 1}

  - name: no_progress fires GraphExporterFeedNoProgress after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="no_progress"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterFeedNoProgress", tenant="t", source="signins"}', value: 1}

  - name: silence fires GraphExporterFeedSilent after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="silence"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterFeedSilent", tenant="t", source="signins"}', value: 1}

  - name: reread_overdue fires GraphExporterRereadOverdue after 15 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="reread_overdue"}
        values: 1x15
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GraphExporterRereadOverdue", tenant="t", source="signins"}', value: 1}

  - name: over_quota fires GraphExporterOverQuota after 60 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="over_quota"}
        values: 1x60
      - {series: 'graph_exporter_quota_share{tenant="t", source="signins"}', values: 1.3x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="GraphExporterOverQuota", tenant="t", source="signins"}', value: 1}

  - name: output_error fires GraphExporterOutputFailing after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="output_error"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterOutputFailing", tenant="t", source="signins"}', value: 1}

  - name: output_stalled fires GraphExporterOutputFailing after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="output_stalled"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterOutputFailing", tenant="t", source="signins"}', value: 1}

  - name: output_unserved fires GraphExporterOutputFailing after 5 minutes
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="output_unserved"}
        values: 1x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterOutputFailing", tenant="t", source="signins"}', value: 1}

  - name: dead_letters fires GraphExporterDeadLetters
    interval: 1m
    input_series:
      - series: graph_exporter_output_dead_letters{tenant="t", source="signins", output="siem"}
        values: 0 3
    promql_expr_test:
      - {expr: *firing, eval_time: 0m}
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="GraphExporterDeadLetters", tenant="t", source="signins"}', value: 1}

  - name: gap fires GraphExporterGap
    interval: 1m
    input_series:
      - series: graph_exporter_needs_attention{tenant="t", source="signins", cause="gap"}
        values: 1x0
      - {series: 'graph_exporter_unacknowledged_gaps{tenant="t", source="signins"}', values: 1x0}
    promql_expr_test:
      - expr: *firing
        eval_time: 0m
        exp_samples:
          - {labels: '{alertname="GraphExporterGap", tenant="t", source="signins"}', value: 1}

  - name: GraphExporterConfigReloadFailed ends when the file is corrected
    interval: 1m
    input_series:
      - {series: 'graph_exporter_config_reload_failed{instance="a"}', values: 1x10 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GraphExporterConfigReloadFailed"}', value: 1}
      - {expr: *firing, eval_time: 11m}

  - name: GraphExporterRestartRequired names the setting
    interval: 1m
    input_series:
      - {series: 'graph_exporter_config_restart_required{setting="redis_url"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: count by (alertname, setting) (ALERTS{alertstate="firing", setting!=""})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GraphExporterRestartRequired", setting="redis_url"}', value: 1}
