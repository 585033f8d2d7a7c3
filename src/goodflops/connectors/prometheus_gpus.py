"""The GPU hours of a chunk: the best metric of each node for activity and for power, and the peaks."""

from collections import defaultdict

from goodflops.connectors import prometheus_labels as named
from goodflops.connectors.prometheus_hours import Hours
from goodflops.connectors.prometheus_usage import NodeHour, Usage, read_usage
from goodflops.spec.observations import GpuHour

_JOULES_PER_KWH = 3.6e6
# A better metric gives way when it saw less than this part of what another saw.
_ENOUGH = 0.5


def read_gpu_hours(hours: Hours, cluster_name: str) -> list[GpuHour]:
    cards: dict[NodeHour, set[str]] = defaultdict(set)
    activity, power = _best(hours, "activity", cards), _best(hours, "power_w", cards)
    if not cards:
        return []
    memory_gib, temperature_c = _peaks(hours, "memory_gib"), _peaks(hours, "temperature_c")
    rows = []
    for node, hour_s in sorted(activity.keys() | power.keys()):
        metric, used = activity.get((node, hour_s), (None, Usage()))
        _, drawn = power.get((node, hour_s), (None, Usage()))
        rows += [
            GpuHour(
                cluster_name,
                node,
                holder,
                hour_s,
                node_gpus=len(cards[node, hour_s]),
                observed_gpu_s=round(used.gpu_s[holder], 6),
                active_gpu_s=round(min(used.gpu_s[holder], used.weighted_s[holder]), 6),
                metric=metric,
                metered_gpu_s=round(drawn.gpu_s[holder], 6),
                energy_kwh=round(drawn.weighted_s[holder] / _JOULES_PER_KWH, 9),
                peak_memory_gib=memory_gib.get((node, hour_s, holder)),
                peak_temperature_c=temperature_c.get((node, hour_s, holder)),
            )
            for holder in sorted(used.gpu_s.keys() | drawn.gpu_s.keys())
        ]
    return rows


def _best(hours: Hours, role: str, cards: dict[NodeHour, set[str]]) -> dict[NodeHour, tuple[str, Usage]]:
    choices: dict[NodeHour, list[tuple[str, Usage]]] = defaultdict(list)
    for metric in hours.metrics(role):
        for key, usage in read_usage(hours, metric).items():
            cards[key] |= usage.cards
            if usage.gpu_s:
                choices[key].append((metric.name, usage))
    best = {}
    for key, some in choices.items():
        seen_s = [sum(usage.gpu_s.values()) for _, usage in some]
        best[key] = next(one for one, gpu_s in zip(some, seen_s, strict=True) if gpu_s >= _ENOUGH * max(seen_s))
    return best


def _peaks(hours: Hours, role: str) -> dict[tuple[str, float, str], float]:
    kept = dict.fromkeys((*hours.host_labels, *named.HOLDER, *named.SCRAPED_POD, *named.SCRAPED_NAMESPACE, "service"))
    best: dict[tuple[str, float, str], float] = {}
    for metric in hours.metrics(role):
        peaks = [*hours.rolled(f"max by ({','.join(kept)}) (max_over_time($[HOUR]) >= LOW <= HIGH)", metric).items()]
        peaks += [(key, value) for key, samples in hours.polluted(metric).items() for _, value in samples]
        found: dict[tuple[str, float, str], float] = defaultdict(float)
        for (labels, hour_s), value in peaks:
            key = hours.node(labels, hour_s), hour_s, named.holder(labels)
            found[key] = max(found[key], value * metric.scale)
        # An exporter writes 0 for a sensor or a kind of memory that the card lacks.
        best |= {key: value for key, value in found.items() if not best.get(key)}
    return best
