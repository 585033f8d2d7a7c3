"""Every metric that evidence can give: its unit, how the runs of one file combine, and what produces it."""

from typing import Literal, NamedTuple

OPERATIONS = (
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "alltoall",
    "sendrecv",
    "broadcast",
    "reduce",
    "gather",
    "scatter",
)
ATTESTED = "attested."
OUTAGES = ("storage", "link", "power")
FAULT_DRILLS = ("kill_rank", "node_down", *OUTAGES)
CONDITIONS = (
    *("ranks", "nodes", "size", "validation", "gpu", "device", "test", "path", "target", "protocol", "packets"),
    *("seconds", "streams", "rw", "block_size", "direct", "level", "precision", "model", "concurrency", "input_len"),
    *("output_len", "request_rate", "requests", "scheduler", "fault", "tool"),
)


class Metric(NamedTuple):
    unit: str
    across: Literal["max", "min", "sum", "last"]
    command: str
    # 1 where more is better, -1 where less is, and 0 where like nodes need not agree.
    better: int = 0
    # Whether every node can have a value of its own.
    is_of_nodes: bool = True


def _family(
    command: str, is_of_nodes: bool = True, **rows: tuple[str, Literal["max", "min", "sum", "last"], int]
) -> dict[str, Metric]:
    """Two underscores stand for a dot."""
    return {
        name.replace("__", "."): Metric(unit, across, command, better, is_of_nodes)
        for name, (unit, across, better) in rows.items()
    }


def _collectives() -> dict[str, Metric]:
    found: dict[str, Metric] = {}
    for operation in (*OPERATIONS, "unknown"):
        command = f"{operation}_perf -b 1G -e 16G -f 2 -g 8"
        found |= {
            f"collective.{operation}.{name}_peak": Metric("GB/s", "max", command, 1) for name in ("busbw", "algbw")
        }
        found[f"collective.{operation}.busbw_avg"] = Metric("GB/s", "min", command)
    return found


def _drills() -> dict[str, Metric]:
    seconds = {
        "end_to_end": "schedule read train checkpoint recovery",
        "burst": "urgent_wait",
        "cancel": "reclaim",
        **dict.fromkeys(FAULT_DRILLS, "recovery"),
    }
    counts = {
        "end_to_end": "state_verified in_ledger",
        "burst": "priority_respected quota_held",
        "cancel": "",
        **dict.fromkeys(FAULT_DRILLS, "state_verified"),
        **dict.fromkeys(OUTAGES, "state_verified uninterrupted"),
    }
    found: dict[str, Metric] = {}
    for drill, names in seconds.items():
        command = f"goodflops drill {drill}"
        found |= {f"drill.{drill}.{name}_time": Metric("s", "max", command, 0, False) for name in names.split()}
        found |= {
            f"drill.{drill}.{name}": Metric("count", "min", command, 0, False)
            for name in ["passed", *counts[drill].split()]
        }
    return found


_PROBE = "goodflops drill nodes"
METRICS = {
    **_collectives(),
    **_family(
        "all_reduce_perf -b 1G -e 16G -f 2 -g 8",
        collective__ranks=("count", "max", 0),
        collective__failed=("count", "max", 0),
        collective__wrong=("count", "sum", 0),
    ),
    **_family("ib_write_bw -F --report_gbits -s 1048576 -D 10", rdma__bandwidth=("Gbit/s", "max", 1)),
    **_family("ib_write_bw -b -F --report_gbits -s 1048576 -D 10", rdma__bandwidth_bidirectional=("Gbit/s", "max", 1)),
    **_family("ib_write_lat -F", rdma__latency_typical=("us", "max", -1), rdma__latency_avg=("us", "max", -1)),
    **_family(
        "fio --name=r --rw=read --bs=1M --direct=1 --numjobs=16 --size=10G --output-format=json",
        storage__read__bandwidth=("GB/s", "max", 1),
    ),
    **_family(
        "fio --name=w --rw=write --bs=1M --direct=1 --numjobs=16 --size=10G --output-format=json",
        storage__write__bandwidth=("GB/s", "max", 1),
    ),
    **_family(
        "fio --name=r --rw=randread --bs=4k --direct=1 --numjobs=16 --size=1G --output-format=json",
        storage__read__iops=("IOPS", "max", 1),
    ),
    **_family(
        "fio --name=w --rw=randwrite --bs=4k --direct=1 --numjobs=16 --size=1G --output-format=json",
        storage__write__iops=("IOPS", "max", 1),
    ),
    **_family(
        "iperf3 -c HOST -P 8 -t 30 -J",
        False,
        network__throughput=("Gbit/s", "min", 1),
        network__retransmits=("count", "max", 0),
    ),
    **_family("iperf3 -c HOST -u -b RATE -J", False, network__jitter=("ms", "max", 0)),
    **_family("ping -c 1000 -i 0.2 HOST", False, network__loss=("%", "max", 0), network__rtt_avg=("ms", "max", 0)),
    **_family("dcgmi diag -r 3 -j", gpu__diag__failures=("count", "sum", 0), gpu__diag__skipped=("count", "sum", 0)),
    **_family(
        "nvidia-smi -q -x; npu-smi info",
        gpu__count=("count", "max", 0),
        gpu__temperature_max=("C", "max", 0),
        gpu__memory_total_min=("MiB", "min", 1),
        gpu__unhealthy=("count", "max", 0),
    ),
    **_family("nvidia-smi -q -x", gpu__ecc_uncorrected=("count", "max", 0), gpu__pcie_width_min=("count", "min", 1)),
    **_family("nvidia-smi topo -m", gpu__nvlink__links_min=("count", "min", 1)),
    **_family("gpu_burn -tc 3600", gpu__burn__faulty=("count", "max", 0), gpu__burn__flops_min=("TFLOP/s", "min", 1)),
    **_family(
        "nvbandwidth",
        gpu__h2d__bandwidth_min=("GB/s", "min", 1),
        gpu__d2h__bandwidth_min=("GB/s", "min", 1),
        gpu__p2p__bandwidth_min=("GB/s", "min", 1),
    ),
    **_family(
        _PROBE, gpu__gemm__fp16_tensor_min=("TFLOP/s", "min", 1), gpu__gemm__bf16_tensor_min=("TFLOP/s", "min", 1)
    ),
    **_family(_PROBE, cpu__matmul=("TFLOP/s", "min", 1), cpu__all_reduce__busbw=("GB/s", "max", 1)),
    **_family(_PROBE, checkpoint__write__bandwidth=("GB/s", "min", 1), checkpoint__read__bandwidth=("GB/s", "min", 1)),
    **_family("sb run", cluster__nodes=("count", "sum", 0), superbench__failed=("count", "sum", 0)),
    **_family(
        "vllm bench serve --save-result",
        False,
        inference__ttft_p99=("ms", "last", 0),
        inference__ttft_avg=("ms", "last", 0),
        inference__tpot_p99=("ms", "last", 0),
        inference__tpot_avg=("ms", "last", 0),
        inference__output_throughput=("tokens/s", "last", 0),
        inference__request_throughput=("requests/s", "last", 0),
        inference__failure_share=("%", "last", 0),
    ),
    **_family("ipmitool dcmi power reading", power__node=("W", "max", 0), power__node_avg=("W", "max", 0)),
    **_family(
        "torchrun TRAINING_SCRIPT > train.log",
        False,
        training__steps_logged=("count", "sum", 0),
        training__step_time_median=("s", "max", 0),
        training__mfu_median=("%", "min", 0),
        checkpoint__save_time=("s", "max", 0),
        checkpoint__load_time=("s", "max", 0),
        checkpoint__failed_saves=("count", "sum", 0),
    ),
    **_drills(),
    **_family(
        "goodflops accept --ledger DIR",
        False,
        ledger__wait_p50=("s", "last", 0),
        ledger__wait_p95=("s", "last", 0),
        ledger__failure_share=("%", "last", 0),
        ledger__effective_time_share=("%", "last", 0),
        ledger__availability=("%", "last", 0),
        ledger__failures_per_1000_node_days=("count", "last", 0),
        ledger__energy=("kWh", "last", 0),
        ledger__power_per_gpu=("W", "last", 0),
        ledger__gpus=("count", "last", 0),
        ledger__monitored_share=("%", "last", 0),
        ledger__attributed_share=("%", "last", 0),
        ledger__audit_entries=("count", "last", 0),
    ),
}
METRICS["cluster.nodes"] = METRICS["cluster.nodes"]._replace(is_of_nodes=False)


def metric_of(name: str, unit: str = "count") -> Metric:
    """What a person attests has the unit that they give."""
    return METRICS.get(name) or Metric(unit, "last", "", 0, False)
