"""The nodes that the ledger warns of now."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from goodflops.ledger import warning_signs
from goodflops.ledger.warning_signs import WarningSign
from goodflops.spec import hostlist
from goodflops.spec.observations import HOUR_S, Signal
from goodflops.spec.workspace import open_workspace
from goodflops.store.writer import open_ledger

LOOK_BACK_S = 24 * HOUR_S


@dataclass(frozen=True)
class WarnedNode:
    node: str
    signs: list[WarningSign]
    # How many nodes, this one among them, first showed their signs within an hour of it.
    at_once: int


def warned_nodes(ledger: Path, drained_s: Mapping[str, float], now_s: float) -> list[WarnedNode]:
    """What a node showed before it was last out of service is taken as seen to."""
    state, from_s, seen_to_s = open_ledger(ledger), now_s - LOOK_BACK_S, dict(drained_s)
    with open_workspace() as workspace:
        signals: list[Signal] = state.rows(workspace, "signals", "start_s > ?", from_s, from_s=from_s)
        where = "node IS NOT NULL AND end_s BETWEEN ? AND ? AND cause IN ('down', 'drained', 'maintenance')"
        for outage in state.rows(workspace, "node_events", where, from_s, now_s):
            for node in hostlist.expand(outage.node):
                seen_to_s[node] = max(seen_to_s.get(node, 0), outage.end_s)

    def is_new(signal: Signal) -> bool:
        return signal.start_s > max(seen_to_s.get(name, 0) for name in (signal.node, signal.node.partition(".")[0]))

    xids, counters = warning_signs.sorted_out(list(filter(is_new, signals)), {}, {})
    signs = [
        sign for node, own in xids.items() for sign in warning_signs.xid_signs(node, warning_signs.xid_incidents(own))
    ]
    signs += warning_signs.counter_signs(counters, {})
    signs_of = defaultdict(list)
    hours_of: dict[str, set[float]] = defaultdict(set)
    for sign in signs:
        if sign.severity != "watch":
            signs_of[sign.node].append(sign)
            own = [row.start_s for row in counters.get(sign.kind, {}).get(sign.node, ())]
            hours_of[sign.node] |= {time_s // HOUR_S for time_s in own or [xid.time_s for xid in xids[sign.node]]}
    nodes_in = defaultdict(set)
    for node, hours in hours_of.items():
        for hour in hours:
            for near in (hour - 1, hour, hour + 1):
                nodes_in[near].add(node)
    return [WarnedNode(node, own, len(nodes_in[min(hours_of[node])])) for node, own in sorted(signs_of.items())]
