# A made-up cluster with a generated month of training, experiments, batch work and online inference.
#   goodflops simulate --cluster examples/simulation.yaml --what-if
name: Simulated cluster
currency: CNY
depreciation_months: 48

sites:
  main:
    timezone: Asia/Shanghai
    pue: 1.25
    tariff:
      periods:
        - {name: valley, hours: [23-7], price_per_kwh: 0.32}
        - {name: peak, hours: [7-23], price_per_kwh: 0.85}

pools:
  h100:
    gpu: h100-sxm
    nodes: gpu[001-128]
    gpus_per_node: 8
    node_price: 200万
    node_busy_kw: 8.4
    node_idle_kw: 2.2

reliability:
  failures_per_1000_node_days: 6.5
  repair_days: 1
  checkpoint_interval_minutes: 30
  checkpoint_write_minutes: 3
  detection_minutes: 20
  restart_minutes: 10

simulation:
  policy: fifo
  classes:
    training:
      priority: 10
      arrivals: {jobs_per_day: 5, gpus: {64: 50%, 128: 30%, 256: 20%}, median_hours: 12, spread: 0.8, most_hours: 72}
    experiments:
      arrivals: {jobs_per_day: 250, gpus: {1: 50%, 4: 25%, 8: 20%, 16: 5%}, median_hours: 1.5, most_hours: 24, night_share: 20%}
    batch:
      deadline_hours: 30
      arrivals: {jobs_per_day: 30, gpus: 16, median_hours: 3, spread: 0.5, limit_factor: 1.5}
  quotas:
    experiments: {gpus: 256}
  services:
    chat:
      replica_gpus: 8
      replica_concurrency: 64
      request_seconds: 10
      requests_per_s: 150
      night_share: 20%
      most_wait_ms: 500
      start_minutes: 5
  scenarios:
    shared:
      simulation.policy: kueue
      simulation.preemption: yes
    foresight:
      simulation.prediction: {recall: 50%, precision: 40%, warning_minutes: 30}
