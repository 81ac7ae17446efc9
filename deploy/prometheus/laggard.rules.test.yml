# promtool test rules laggard.rules.test.yml
rule_files:
  - laggard.rules.yml

tests:
  - name: jobs
    interval: 1m
    input_series:
      - {series: 'laggard_job_slowest_rank_ratio{job_id="late"}', values: 1.4x20}
      - {series: 'laggard_job_slowest_rank_ratio{job_id="even"}', values: 1.03x20}
      - {series: 'laggard_job_slowest_rank_ratio{job_id="spike"}', values: 1x7 2x3 1x8}
      - {series: 'laggard_job_slowest_rank_ratio{job_id="lost"}', values: 1.4x20}
      - {series: 'laggard_job_silent{job_id="late"}', values: 0x20}
      - {series: 'laggard_job_silent{job_id="lost"}', values: 1x20}
      - {series: 'laggard_job_wasted_gpus{job_id="late"}', values: 19x20}
      - {series: 'laggard_job_wasted_gpus{job_id="even"}', values: 0x20}
      - {series: 'laggard_job_open_incidents{job_id="late",kind="straggler"}', values: 1x20}
      - {series: 'laggard_job_open_incidents{job_id="late",kind="hang"}', values: 0x20}
      - {series: 'laggard_job_open_incidents{job_id="stuck",kind="hang"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: LaggardSlowestRank}
      - eval_time: 11m
        alertname: LaggardSlowestRank
        exp_alerts:
          - exp_labels: {severity: warning, job_id: late}
            exp_annotations: {summary: "The slowest rank of job late works 1.40x the median."}
      - eval_time: 11m
        alertname: LaggardJobWastesGpus
        exp_alerts:
          - exp_labels: {severity: critical, job_id: late}
            exp_annotations: {summary: "Job late loses 19 GPU-hours every hour."}
      - eval_time: 3m
        alertname: LaggardJobHangs
        exp_alerts:
          - exp_labels: {severity: critical, job_id: stuck, kind: hang}
            exp_annotations: {summary: "Job stuck stands still."}
      - eval_time: 11m
        alertname: LaggardJobUnwatched
        exp_alerts:
          - exp_labels: {severity: warning, job_id: lost}
            exp_annotations: {summary: "No agent reports on job lost."}
  - name: servers
    interval: 1m
    input_series:
      - {series: 'up{job="laggard",instance="a"}', values: 1x20}
      - {series: 'up{job="laggard",instance="b"}', values: 0x20}
      - {series: 'laggard_lag_seconds{instance="a"}', values: 1x20}
      - {series: 'laggard_lag_seconds{instance="c"}', values: 60x20}
      - {series: 'laggard_store_failures_total{instance="a"}', values: 0 1x19}
      - {series: 'laggard_store_failures_total{instance="c"}', values: 0+5x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: LaggardDown
        exp_alerts:
          - exp_labels: {severity: critical, job: laggard, instance: b}
            exp_annotations: {summary: "Laggard on b does not answer."}
      - eval_time: 6m
        alertname: LaggardFallsBehind
        exp_alerts:
          - exp_labels: {severity: warning, instance: c}
            exp_annotations: {summary: "Laggard on c cannot keep up with its agents."}
      - eval_time: 12m
        alertname: LaggardCannotKeepData
        exp_alerts:
          - exp_labels: {severity: warning, instance: c}
            exp_annotations: {summary: "Laggard on c has a full disk, or its store is away."}
