# What four delivered nodes must do. The evidence in delivery/ is made up, in the tools' own layouts.
name: Delivery of four A100 nodes
nodes: gpu[01-04]
clauses:
  - id: nvlink
    metric: collective.all_reduce.busbw_peak
    at_least: 228 GB/s
    where: {ranks: 8, size: ">=1GiB"}
  - id: fabric-port
    metric: rdma.bandwidth
    at_least: 190 Gbit/s
  - id: user-path-loss
    metric: network.loss
    at_most: 0.1%
    where: {path: user, packets: ">=1000"}
  - id: power-switchover
    metric: attested.power_switchover
    equals: yes
  - id: storage-write
    metric: storage.write.bandwidth
    at_least: 2 GB/s
    mandatory: no
