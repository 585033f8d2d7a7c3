# Two own sites, a cloud and a supplier. All figures are made up.
currency: CNY
exchange_rates: {USD: 7.1}
depreciation_months: 48

sites:
  hefei:
    timezone: Asia/Shanghai
    pue: 1.3
    tariff:
      periods:
        - {name: valley, hours: [23-8], price_per_kwh: 0.32}
        - {name: peak, hours: [8-23], price_per_kwh: 0.95}
  ulanqab: {timezone: Asia/Shanghai, pue: 1.15, power_price_per_kwh: 0.28}

pools:
  h800: {site: hefei, gpu: h800-sxm, nodes: 64, gpus_per_node: 8, node_price: 210万, node_busy_kw: 8.4, node_idle_kw: 2.2}
  ascend: {site: ulanqab, gpu: ascend-910b, nodes: 128, gpus_per_node: 8, node_price: 110万, node_busy_kw: 5.2, node_idle_kw: 1.6}

reliability: {failures_per_1000_node_days: 6.5, checkpoint_write_minutes: 2, restart_minutes: 10}

places:
  hefei:
    pool: h800
    region: cn-east
    software: [cuda 12.4]
    queue_hours: 2
    link_gbps: 10
    submit: {scheduler: "slurm:", queue: train}
  ulanqab: {pool: ascend, region: cn-north, software: [cann 8.0], queue_hours: 0.5, link_gbps: 10}
  supplier:
    gpu: a800-sxm-80gb
    price_per_gpu_hour: 4.2
    most_gpus: 256
    region: cn-west
    software: [cuda 12.2]
    queue_hours: 0
    failures_per_1000_node_days: 12
    link_gbps: 5
    egress_per_gb: 0.5
    submit: {scheduler: "kubernetes:supplier", account: research}
  cloud: {gpu: h100-sxm, price_per_gpu_hour: USD 2.2, region: sg, software: [cuda 12.8], egress_per_gb: USD 0.09}
