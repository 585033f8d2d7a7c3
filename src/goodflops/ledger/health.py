"""How often nodes fail, how long repairs take, which nodes to look at, and what one dead card strands.

A failure is an unplanned spell down or drained. Events of one node that overlap or touch are one. Maintenance, power
saving and planned reboots are none, and neither is what begins during them, unless its reason names a fault.
"""

import bisect
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import NamedTuple

from goodflops.model import failure_rates
from goodflops.spec.messages import Message
from goodflops.spec.observations import HOUR_S, Signal
from goodflops.spec.xid import SEVERITIES, Severity, seriousness, xid_class

DAY_S = 24 * HOUR_S
# The chance that a fleet of equal nodes has any offender at all.
FALSE_ALARM_CHANCE = 0.01
_TOUCHING_S = 60
_FEWEST_OFFENCES = 3
# So many nodes that fail within this time, beyond the usual number, share a switch, a feed or a controller.
_TOGETHER_NODES, _TOGETHER_S = 4, 120
# DCGM names a GPU by index and may know only the hour; the kernel names it by address.
_SAME_INCIDENT_S = HOUR_S
_XID_BEFORE_S, _XID_AFTER_S = 2 * HOUR_S, 600
_HOT_C, _HOTTER_THAN_FLEET_C = 87, 10
# A sign on this share of the fleet, and on so many nodes, says more about the site than about any of them.
_WIDESPREAD_SHARE, _WIDESPREAD_NODES = 0.25, 8

_PLANNED = re.compile(
    r"(?i)maint|reboot|restart|upgrad|updat|patch|(?<!un)planned|(?<!un)scheduled|install|reimag|provision|decommis"
    r"|retir|power(?:ed|ing)?[ _-]?(?:sav|down|off)|scale[ _-]?down|autoscal|cordon|unschedulable|reserv|benchmark"
    r"|维护|检修|升级|更新|重启|重装|计划|节能|关机|预留"
)
_FAULT = re.compile(
    r"(?i)xid|ecc\b|fail|error|\bfault|unexpected|unplanned|timed? ?out|\blost\b|fallen|\bbad\b|broken|\bdead\b|crash"
    r"|panic|\bhung\b|\brma\b|故障|异常|错误|失败|损坏|掉卡|坏卡|宕机|意外|计划外|非计划"
)
_GPU_COUNT = re.compile(r"(?i)gres/[gn]pu.{0,60}\((\d{1,4}) < (\d{1,4})\)")
_GPU_INDEX = re.compile(r"(?i)(?<![a-z\d-])[gn]pu ?[#:]?(1[0-5]|\d)(?![\da-z.])")
_SEVERAL_GPUS = re.compile(r"(?i)[gn]pus\b|[gn]pu ?\[|[gn]pu ?\d+ ?(?:[,/&-]|and) ?\d|nvswitch|nvlink|baseboard|多卡")
_GPU_FAULT = re.compile(
    r"(?i)off the bus|掉卡|坏卡|row.?remap|\b(?:[gn]pu|hbm)\b.{0,20}\b(?:ecc|dbe|lost|missing|dead)\b"
    r"|\b(?:bad|dead|missing|faulty) [gn]pu\b"
)
_REASON_XID = re.compile(r"(?i)xid[ :=_-]*(\d{1,4})\b")


class Outage(NamedTuple):
    node: str
    start_s: float
    # None while it lasts.
    end_s: float | None
    # down, drained, maintenance or powered_down.
    cause: str
    reason: str | None


class NodeFacts(NamedTuple):
    gpus: float
    cost_per_gpu_hour: float | None
    days_in_service: float
    peak_temperature_c: float | None


@dataclass(frozen=True)
class Offender:
    node: str
    failures: int
    # Without relapses and those shared with other nodes, and what an average node would have of them.
    separate_failures: int
    expected_failures: float
    # That any node of an equal fleet would look as bad.
    chance: float
    down_days: float
    last_reason: str | None


@dataclass(frozen=True)
class WarningSign:
    node: str
    kind: str
    severity: Severity
    evidence: Message
    remedy: Message


@dataclass(frozen=True)
class StrandedNode:
    node: str
    outages: int
    gpu_hours: float
    cost: float | None
    evidence: Message


@dataclass(frozen=True)
class NodeHealth:
    currency: str | None
    node_days: float | None
    # Those that began in the window.
    failures: int
    failed_nodes: int
    # Of `failures`, those that struck several nodes at once, and those that still last.
    shared_failures: int
    open_failures: int
    failures_per_1000_node_days: float | None
    failures_per_1000_node_days_low: float | None
    failures_per_1000_node_days_high: float | None
    # Within the window, whenever the failure began.
    down_node_days: float
    # By Kaplan and Meier: an open failure is known to last at least until the window's end.
    mean_repair_days: float | None
    repair_p50_days: float | None
    repair_p95_days: float | None
    offenders: list[Offender]
    # The most severe first.
    signs: list[WarningSign]
    # By class, with those that accuse no node.
    xid_incidents: dict[str, int]
    # None where the size or the price of a node in question is unknown.
    stranded_gpu_hours: float | None
    stranded_cost: float | None
    stranded: list[StrandedNode]


@dataclass
class _Failure:
    node: str
    start_s: float
    # Infinite while it lasts.
    end_s: float
    reasons: list[str] = field(default_factory=list)

    def seconds_in(self, start_s: float, end_s: float) -> float:
        return max(0.0, min(self.end_s, end_s) - max(self.start_s, start_s))


class _Xid(NamedTuple):
    time_s: float
    code: int
    device: str


def node_health(
    outages: Sequence[Outage],
    signals: Sequence[Signal],
    nodes: Mapping[str, NodeFacts],
    node_days: float | None,
    start_s: float,
    end_s: float,
    currency: str | None,
) -> NodeHealth:
    outages_of: defaultdict[str, list[Outage]] = defaultdict(list)
    for outage in outages:
        outages_of[outage.node].append(outage)
    spells = [failure for own in outages_of.values() for failure in _failures(own)]
    failures = sorted((spell for spell in spells if start_s <= spell.start_s < end_s), key=lambda spell: spell.start_s)
    alone = _alone(failures, end_s - start_s)
    repairs = failure_rates.share_ended(
        (((end_s if spell.end_s == math.inf else spell.end_s) - spell.start_s) / DAY_S, spell.end_s == math.inf)
        for spell in failures
    )
    rate = low = high = None
    if node_days:
        counts = (len(failures), *failure_rates.poisson_interval(len(failures)))
        rate, low, high = (1000 * count / node_days for count in counts)

    xids, counters = _sorted_out(signals, nodes, outages_of)
    incidents = {node: _incidents(own) for node, own in xids.items()}
    signs = [sign for node, own in incidents.items() for sign in _xid_signs(node, own)]
    signs += _tempered([*_counter_signs(counters, nodes), *_heat_signs(nodes)], len(nodes))
    stranded, is_whole = _stranded(spells, xids, nodes, start_s, end_s)
    costs = [row.cost for row in stranded if row.cost is not None]
    return NodeHealth(
        currency=currency,
        node_days=node_days,
        failures=len(failures),
        failed_nodes=len({failure.node for failure in failures}),
        shared_failures=len(failures) - len(alone),
        open_failures=sum(failure.end_s == math.inf for failure in failures),
        failures_per_1000_node_days=rate,
        failures_per_1000_node_days_low=low,
        failures_per_1000_node_days_high=high,
        down_node_days=sum(spell.seconds_in(start_s, end_s) for spell in spells) / DAY_S,
        mean_repair_days=failure_rates.mean(repairs),
        repair_p50_days=failure_rates.quantile(repairs, 0.5),
        repair_p95_days=failure_rates.quantile(repairs, 0.95),
        offenders=_offenders(failures, alone, nodes, node_days, start_s, end_s),
        signs=sorted(signs, key=lambda sign: (-SEVERITIES.index(sign.severity), sign.node, sign.kind)),
        xid_incidents=dict(
            Counter(xid_class(xid.code).name for own in incidents.values() for xid in own).most_common()
        ),
        stranded_gpu_hours=sum(row.gpu_hours for row in stranded) if is_whole else None,
        stranded_cost=sum(costs) if currency and is_whole and len(costs) == len(stranded) else None,
        stranded=stranded,
    )


@lru_cache(maxsize=4096)
def _is_planned(cause: str, reason: str | None) -> bool:
    if cause not in ("down", "drained"):
        return True
    # Nothing shows that a drain with no reason was for a fault.
    return bool(_PLANNED.search(reason) and not _FAULT.search(reason)) if reason else cause == "drained"


def _failures(outages: list[Outage]) -> list[_Failure]:
    """Merge one node's outages."""
    failures: list[_Failure] = []
    current, back_s, is_excused = None, -math.inf, False
    for node, start_s, end_s, cause, reason in sorted(
        outages, key=lambda outage: (outage.start_s, not _is_planned(outage.cause, outage.reason), outage.reason or "")
    ):
        end_s = math.inf if end_s is None else max(end_s, start_s)
        if start_s > back_s + _TOUCHING_S:
            current, is_excused = None, False
        back_s = max(back_s, end_s)
        if _is_planned(cause, reason):
            is_excused = True
            continue
        if current is None or start_s > current.end_s + DAY_S:
            if is_excused and not _FAULT.search(reason or ""):
                continue
            current = _Failure(node, start_s, end_s)
            failures.append(current)
        current.end_s = max(current.end_s, end_s)
        current.reasons += [reason] if reason else []
    return failures


def _alone(failures: list[_Failure], window_s: float) -> list[_Failure]:
    starts = [failure.start_s for failure in failures]
    limit = _TOGETHER_NODES + 5 * len(failures) * 2 * _TOGETHER_S // max(window_s, DAY_S)
    return [
        failure
        for failure, start_s in zip(failures, starts, strict=True)
        if bisect.bisect(starts, start_s + _TOGETHER_S) - bisect.bisect_left(starts, start_s - _TOGETHER_S) < limit
    ]


def _offenders(
    failures: list[_Failure],
    alone: list[_Failure],
    nodes: Mapping[str, NodeFacts],
    node_days: float | None,
    start_s: float,
    end_s: float,
) -> list[Offender]:
    # The test needs independent failures, and a repair that did not hold is the same fault.
    separate: defaultdict[str, list[_Failure]] = defaultdict(list)
    for failure in alone:
        own = separate[failure.node]
        if not own or failure.start_s >= max(own[-1].start_s + DAY_S, own[-1].end_s + HOUR_S):
            own.append(failure)
    failures_of = defaultdict(list)
    for failure in failures:
        failures_of[failure.node].append(failure)
    window_days, total = (end_s - start_s) / DAY_S, sum(map(len, separate.values()))
    days = dict.fromkeys(failures_of, window_days) | {node: facts.days_in_service for node, facts in nodes.items()}
    # Without the nodes that never failed the fleet looks worse than it is, which can only excuse a node.
    fleet_days = node_days or sum(days.values())
    offenders = []
    for node, own in separate.items():
        if len(own) < _FEWEST_OFFENCES or not fleet_days:
            continue
        share = min(1, max(days[node], (own[-1].start_s - own[0].start_s) / DAY_S) / fleet_days)
        chance = failure_rates.chance_among_equals(len(own), total, share, max(len(days), fleet_days / window_days))
        if chance <= FALSE_ALARM_CHANCE:
            every = failures_of[node]
            down_days = sum(failure.seconds_in(start_s, end_s) for failure in every) / DAY_S
            reason = next((failure.reasons[0] for failure in reversed(every) if failure.reasons), None)
            offenders.append(Offender(node, len(every), len(own), total * share, chance, down_days, reason))
    return sorted(offenders, key=lambda offender: (offender.chance, offender.node))


# By kind, then by node.
_Counters = dict[str, dict[str, list[Signal]]]


def _namer(nodes: Mapping[str, NodeFacts]) -> Callable[[str], str]:
    """A log may add the domain that the scheduler leaves out."""
    return cache(lambda name: short if name not in nodes and (short := name.partition(".")[0]) in nodes else name)


def _sorted_out(
    signals: Sequence[Signal], nodes: Mapping[str, NodeFacts], outages_of: Mapping[str, list[Outage]]
) -> tuple[dict[str, list[_Xid]], _Counters]:
    xids, name_of = defaultdict(list), _namer(nodes)
    counters: _Counters = defaultdict(lambda: defaultdict(list))
    for signal in signals:
        _, node, device, time_s, kind, value, detail = signal
        node = name_of(node)
        if kind == "xid":
            if detail.isdecimal() and int(detail):
                xids[node].append(_Xid(time_s, int(detail), device))
        elif value > 0 and not (kind in _UPSET_BY_REBOOTS and _is_near(outages_of.get(node, ()), time_s)):
            counters[kind][node].append(signal)
    for own in xids.values():
        own.sort()
    return xids, counters


def _is_near(outages: Sequence[Outage], hour_s: float) -> bool:
    return bool(outages) and any(
        start_s - HOUR_S <= hour_s and (end_s is None or hour_s <= end_s) for _, start_s, end_s, _, _ in outages
    )


def _incidents(xids: list[_Xid]) -> list[_Xid]:
    """Merge what overlapping logs and several sources saw on one node. Each incident is its most serious Xid."""
    incidents: list[_Xid] = []
    last_s = accused_s = -math.inf
    for xid in xids:
        accuses = xid_class(xid.code).severity is not None
        # A stream of application errors must not join two faults into one.
        is_second_fault = accuses and -math.inf < accused_s < xid.time_s - _SAME_INCIDENT_S
        if xid.time_s - last_s > _SAME_INCIDENT_S or is_second_fault:
            incidents.append(xid)
            accused_s = -math.inf
        elif seriousness(xid.code) > seriousness(incidents[-1].code):
            incidents[-1] = xid
        last_s, accused_s = xid.time_s, xid.time_s if accuses else accused_s
    return incidents


def _xid_signs(node: str, incidents: list[_Xid]) -> Iterator[WarningSign]:
    by_class = defaultdict(list)
    for xid in incidents:
        if (kind := xid_class(xid.code)).severity:
            by_class[kind.name].append(xid)
    for name, own in by_class.items():
        codes = sorted({xid.code for xid in own}, key=seriousness, reverse=True)
        severity = xid_class(codes[0]).severity or "watch"
        evidence = Message("health_seen_xid", count=len(own), codes=codes, devices=sorted({xid.device for xid in own}))
        remedy = Message("health_remedy_watch") if severity == "watch" else Message(f"health_remedy_xid_{name}")
        yield WarningSign(node, f"xid_{name}", severity, evidence, remedy)


class _Rule(NamedTuple):
    """What one device must reach in the window: the total, in so many hours, and so much for each day in service."""

    severity: Severity
    total: float
    hours: int = 1
    per_day: float = 0


_RULES = {
    "remap_failed": _Rule("critical", 1),
    "ecc_uncorrected": _Rule("warning", 1),
    "unhealthy": _Rule("warning", 2, hours=2),
    "remapped_rows": _Rule("watch", 4),
    "ecc_corrected": _Rule("watch", 1000, hours=3, per_day=30),
    "thermal_throttle_s": _Rule("warning", 600, hours=2, per_day=60),
    "power_brake_s": _Rule("warning", 60, hours=2, per_day=2),
    "link_errors": _Rule("watch", 100, hours=3, per_day=3),
    "link_flaps": _Rule("warning", 3, hours=3, per_day=0.1),
}
_UPSET_BY_REBOOTS = frozenset(("link_errors", "link_flaps"))
_OF_THE_SITE = frozenset(("heat", "thermal_throttle_s", "power_brake_s", "link_errors", "link_flaps"))


def _counter_signs(counters: _Counters, nodes: Mapping[str, NodeFacts]) -> Iterator[WarningSign]:
    for kind, node, own in ((name, *item) for name in _RULES for item in counters.get(name, {}).items()):
        rule = _RULES[kind]
        if len(own) < rule.hours or sum([row.value for row in own]) < rule.total:
            continue
        series = defaultdict(list)
        for row in own:
            series[row.device, row.detail].append(row)
        least = max(rule.total, rule.per_day * nodes[node].days_in_service if node in nodes else 0)
        # Two counters may count the same errors, so the largest stands for all.
        totals = [(sum(row.value for row in rows), key) for key, rows in series.items() if len(rows) >= rule.hours]
        total, key = max(totals, default=(0, ("", "")))
        if total < least:
            continue
        rows, severity, seen = series[key], rule.severity, kind
        if kind == "ecc_uncorrected" and len(rows) > 1:
            severity = "critical"
        elif kind == "ecc_corrected" and _is_growing(rows):
            severity, seen = "warning", "ecc_growing"
        evidence = Message(f"health_seen_{seen}", device=key[0], total=total, hours=len(rows))
        yield WarningSign(node, kind, severity, evidence, Message(f"health_remedy_{kind}"))


def _is_growing(rows: list[Signal]) -> bool:
    """Say whether each third of the time with errors has at least twice those of the third before."""
    first_s = min(row.start_s for row in rows)
    length_s = max(row.start_s for row in rows) - first_s + HOUR_S
    thirds = [0.0, 0.0, 0.0]
    for row in rows:
        thirds[int(3 * (row.start_s - first_s) / length_s)] += row.value
    return thirds[2] >= 2 * thirds[1] >= 4 * thirds[0]


def _heat_signs(nodes: Mapping[str, NodeFacts]) -> Iterator[WarningSign]:
    peaks = {node: facts.peak_temperature_c for node, facts in nodes.items() if facts.peak_temperature_c is not None}
    median_c = statistics.median(peaks.values()) if peaks else 0
    for node, peak_c in peaks.items():
        if peak_c >= max(_HOT_C, median_c + _HOTTER_THAN_FLEET_C):
            evidence = Message("health_seen_heat", peak=peak_c, median=median_c)
            yield WarningSign(node, "heat", "watch", evidence, Message("health_remedy_thermal_throttle_s"))


def _tempered(signs: list[WarningSign], fleet_nodes: int) -> list[WarningSign]:
    counts = Counter(sign.kind for sign in signs if sign.kind in _OF_THE_SITE)
    limit = max(_WIDESPREAD_NODES, _WIDESPREAD_SHARE * fleet_nodes)
    return [
        replace(sign, severity="watch", remedy=Message("health_remedy_site", count=counts[sign.kind]))
        if counts[sign.kind] >= limit
        else sign
        for sign in signs
    ]


def _stranded(
    failures: list[_Failure],
    xids: Mapping[str, list[_Xid]],
    nodes: Mapping[str, NodeFacts],
    start_s: float,
    end_s: float,
) -> tuple[list[StrandedNode], bool]:
    """Return the nodes that were out for one card, and whether the size of each is known."""
    found, is_whole = defaultdict(list), True
    for failure in failures:
        hours = failure.seconds_in(start_s, end_s) / HOUR_S
        if hours and (evidence := _one_gpu(failure, xids.get(failure.node, []))):
            found[failure.node].append((hours, evidence))
    rows = []
    for node, spells in found.items():
        if node not in nodes:
            is_whole = False
        elif (facts := nodes[node]).gpus > 1:
            gpu_hours = (facts.gpus - 1) * sum(hours for hours, _ in spells)
            cost = None if facts.cost_per_gpu_hour is None else gpu_hours * facts.cost_per_gpu_hour
            rows.append(StrandedNode(node, len(spells), gpu_hours, cost, max(spells, key=lambda spell: spell[0])[1]))
    return sorted(rows, key=lambda row: (-(row.cost or 0), -row.gpu_hours, row.node)), is_whole


def _one_gpu(failure: _Failure, xids: list[_Xid]) -> Message | None:
    """Return the evidence that one GPU, and no more, put the node out."""
    first = bisect.bisect_left(xids, failure.start_s - _XID_BEFORE_S, key=lambda xid: xid.time_s)
    last = bisect.bisect(xids, failure.start_s + _XID_AFTER_S, key=lambda xid: xid.time_s)
    near = [xid for xid in xids[first:last] if xid_class(xid.code).points_to_one_gpu]
    devices = {xid.device.lower()[-10:] if "." not in xid.device else xid.device.lower()[-12:-2] for xid in near}
    # An index and an address may be one card; two of either are two.
    addresses = sum(":" in device for device in devices)
    verdicts = {reason: _gpus_named(reason.replace(failure.node, "")) for reason in failure.reasons}
    if max(addresses, len(devices) - addresses, *verdicts.values()) > 1:
        return None
    if near:
        worst = max(near, key=lambda xid: seriousness(xid.code))
        return Message("health_stranded_by_xid", code=worst.code, device=worst.device)
    reason = next((reason for reason, gpus in verdicts.items() if gpus), None)
    return None if reason is None else Message("health_stranded_by_reason", reason=reason)


@lru_cache(maxsize=4096)
def _gpus_named(reason: str) -> int:
    """Return 0 if a reason blames no GPU, 1 for one, and more for several."""
    if found := _GPU_COUNT.search(reason):
        return max(0, int(found[2]) - int(found[1]))
    indices = set(_GPU_INDEX.findall(reason))
    if len(indices) > 1 or _SEVERAL_GPUS.search(reason):
        return 2
    if codes := _REASON_XID.findall(reason):
        return any(xid_class(int(code)).points_to_one_gpu for code in codes)
    return bool(_GPU_FAULT.search(reason) or (indices and _FAULT.search(reason)))
