# A made-up month with three tenants: one leases nodes, one buys hours, and one is a team of the owner's.
name: Billing example
currency: CNY
depreciation_months: 48

sites:
  main: {timezone: Asia/Shanghai, pue: 1.25, power_price_per_kwh: 0.60}

pools:
  h100:
    gpu: h100-sxm
    nodes: gpu[01-08]
    gpus_per_node: 8
    node_price: 192万
    node_busy_kw: 8
    node_idle_kw: 2

monthly_costs:
  staff: 36,000

tax:
  vat_on_sales: {rate: 6%, included: no}

billing:
  seller: 示例算力
  fault_hours_billed: no
  rules:
    - {account: "acme-*", tenant: acme, project: "{account}"}
    - {account: "nlp, vision", tenant: research, department: "{account}"}

tenants:
  xinghe:
    name: 星河科技
    service_level: {availability: 99.5%, credit_factor: 2}
  acme:
    name: Acme Robotics
    commitment: {gpu_hours: 5000, price_per_gpu_hour: 11, overage_per_gpu_hour: 13, start: 2026-11-01}
    discount: 5%
    payments: [{date: 2026-11-03, amount: 6万}]
    vouchers: [{amount: 1000, start: 2026-11-01, end: 2027-01-01}]
  research:
    in_house: yes
