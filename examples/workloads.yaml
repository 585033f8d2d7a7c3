# 1,024 GPUs for a company's own models. The prices are examples from December 2026, not advice.
name: Model lab, 1,024 GPUs
currency: USD
depreciation_months: 48

sites:
  ohio: {pue: 1.3, power_price_per_kwh: 0.079}

pools:
  h100:
    gpu: h100-sxm
    nodes: gpu[001-128]
    gpus_per_node: 8
    node_price: 250,000
    node_busy_kw: 8.4
    node_idle_kw: 2.2

capital:
  network: 18%
  storage: 1,600,000

monthly_costs:
  space: {per_it_kw: 130}
  staff: 80,000

network:
  topology: rail_optimised
  nic_gbps_per_gpu: 400
  nodes_per_leaf: 16
  spines: 16

storage:
  write_gb_per_s: 40

reliability:
  failures_per_1000_node_days: 4
  job_sizes: {16: 30%, 256: 25%, 512: 45%}
  checkpoint_interval_minutes: 60
  checkpoint_write_minutes: 0.5
  detection_minutes: 10
  restart_minutes: 10
  repair_days: 3

workloads:
  pretrain:
    kind: training
    model: llama3-70b
    tokens: 1T
    seq: 8192
    nodes: gpu[001-008,017-024,009-016,025-032,065-096]   # as the scheduler handed them out
  experts:
    kind: training
    model: qwen3-235b-a22b
    tokens: 50B
    gpus: 256
    runs_per_month: 3
  tuning:
    kind: fine_tuning
    model: qwen3-32b
    tokens: 2B
    gpus: 16
    runs_per_month: 40
    most_wait_hours: 4
  labelling:
    kind: batch_inference
    model: qwen3-32b
    precision: fp8
    input_len: 3000
    output_len: 200
    requests: 20M
    deadline_days: 3
    runs_per_month: 4
  chat:
    kind: online_inference
    model: llama3-70b
    precision: fp8
    input_len: 2000
    output_len: 500
    requests_per_s: 80
    load_share: 45%
    most_ttft_ms: 1000
    most_tpot_ms: 40
