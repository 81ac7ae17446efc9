groups:
  - name: laggard-jobs
    rules:
      # A mean over ranks hides a straggler: one rank in 1,000 that takes twice as long moves it by
      # 0.1%, and halves the job's speed.
      - alert: LaggardSlowestRank
        expr: laggard_job_slowest_rank_ratio > 1.1 unless laggard_job_silent == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The slowest rank of job {{ $labels.job_id }} works {{ printf "%.2f" $value }}x the median.'
      - alert: LaggardJobWastesGpus
        expr: laggard_job_wasted_gpus > 8
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: 'Job {{ $labels.job_id }} loses {{ printf "%.0f" $value }} GPU-hours every hour.'
      - alert: LaggardJobHangs
        expr: laggard_job_open_incidents{kind="hang"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Job {{ $labels.job_id }} stands still."
      - alert: LaggardJobUnwatched
        expr: laggard_job_silent == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "No agent reports on job {{ $labels.job_id }}."
  - name: laggard-server
    rules:
      - alert: LaggardDown
        expr: up{job="laggard"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Laggard on {{ $labels.instance }} does not answer."
      - alert: LaggardFallsBehind
        expr: laggard_lag_seconds > 30 or laggard_thinning == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Laggard on {{ $labels.instance }} cannot keep up with its agents."
      - alert: LaggardCannotKeepData
        expr: increase(laggard_store_failures_total[5m]) > 0 or increase(laggard_refused_shipments_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Laggard on {{ $labels.instance }} has a full disk, or its store is away."
