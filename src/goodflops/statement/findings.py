"""The sums that could be won back, largest first, each with its evidence and what to do."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from goodflops.model.rounding import to_coin
from goodflops.spec.formats import coin_digits
from goodflops.spec.messages import Message
from goodflops.spec.records import OUTAGE_CAUSES
from goodflops.statement import job_findings
from goodflops.statement.context import Context
from goodflops.statement.money import gpu_hour_cost
from goodflops.statement.periods import Period
from goodflops.statement.result import NO_NAME, Cost, Finding, Window

_LOST_CODES = {
    "node_fail": "lost_to_node_failures",
    "boot_fail": "lost_to_node_failures",
    "preempted": "lost_to_preemption",
    "requeued": "lost_to_preemption",
}
_LOST_HOURS = "sum(gpus * in_window_s(lost_from_s, end_s)) / 3600"


_CAUSE_CODES = {
    "reserved": "idle_in_reservations",
    "no_activity": "stalled_low_activity",
    "never_used": "stalled_held_unused",
    "data_wait": "stalled_for_data",
    "startup": "stalled_between_steps",
    "checkpoint": "stalled_between_steps",
    "hang": "stalled_in_hangs",
    "spare_replica": "stalled_in_spare_replicas",
    "straggler": "waiting_for_stragglers",
    "communication": "waiting_in_communication",
}
_STALLED_COLUMNS = {
    "stalled_low_activity": f"CASE WHEN NOT ({job_findings.IS_UNUSED}) THEN own_seen_s - own_active_s END",
    "stalled_for_data": "data_wait_s",
    "stalled_between_steps": "startup_s + checkpoint_s",
    "stalled_in_hangs": "hang_s",
    "waiting_for_stragglers": "straggler_s",
    "waiting_in_communication": "communication_s",
}


def _code(fate: str, cause: str) -> str | None:
    if cause in _CAUSE_CODES:
        return _CAUSE_CODES[cause]
    lost = _LOST_CODES.get(cause, "lost_to_job_failures")
    return {"lost": lost, "unavailable": "nodes_unavailable", "idle": "idle_without_demand"}.get(fate)


def find(context: Context, periods: Sequence[Period], window: Window, cost: Cost | None) -> list[Finding]:
    """No hour is in two findings, so their sums may be added."""
    gpu_s: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    amounts: dict[str, float] = defaultdict(float)
    for period in periods:
        parts = [(_code(fate, cause), fate, part) for (fate, cause), part in period.gpu_s.items()]
        parts += [
            ("idle_in_fragments", "idle", period.fragmented_gpu_s),
            ("idle_while_jobs_waited", "idle", period.wanted_gpu_s - period.fragmented_gpu_s),
            ("idle_without_demand", "idle", -period.wanted_gpu_s),
        ]
        for code, fate, part in parts:
            if code:
                gpu_s[code][period.pool] += part
                amounts[code] += part / 3600 * gpu_hour_cost(period, fate)
    evidence = _Evidence(context, window)
    for carved in job_findings.carved_findings(context) if context.ledger else ():
        evidence.given[carved.code] = carved.evidence
        for code, sign in ((carved.code, 1), (carved.out_of, -1)):
            for pool, part in carved.by_pool.items() if code else ():
                gpu_s[code or ""][pool] += sign * part
            amounts[code or ""] += sign * carved.amount
    findings = []
    for code, by_pool in gpu_s.items():
        amount = to_coin(amounts[code], coin_digits(cost.currency)) if cost else None
        if sum(by_pool.values()) > 1e-3 and amount != 0:
            findings.append(evidence.finding(code, by_pool, amount))
    return sorted(findings, key=lambda finding: (-(finding.amount or 0), -finding.gpu_hours))


class _Evidence:
    def __init__(self, context: Context, window: Window) -> None:
        self.context = context
        self.window = window
        self.given: dict[str, list[Message]] = {}

    def finding(self, code: str, by_pool: dict[str, float], amount: float | None) -> Finding:
        """`by_pool` is in GPU-seconds."""
        total = sum(by_pool.values()) / 3600
        lines = [Message("evidence_average_gpus", gpus=total / self.window.hours)]
        pool = max(by_pool, key=lambda name: by_pool[name])
        if len(self.context.cluster.pools) > 1:
            lines = [
                Message(
                    "evidence_average_gpus_in_pool", **lines[0].values, pool=pool, share=by_pool[pool] / 3600 / total
                )
            ]
        gather: dict[str, Callable[[], list[Message]]] = {
            "idle_while_jobs_waited": self._queue,
            "idle_in_fragments": self._queue,
            "idle_in_reservations": partial(self._outages, "evidence_reservations", "="),
            "nodes_unavailable": partial(self._outages, "evidence_outages", "<"),
            "stalled_held_unused": partial(job_findings.unused_evidence, self.context),
            **{
                name: partial(job_findings.worst_jobs, self.context, column)
                for name, column in _STALLED_COLUMNS.items()
            },
            "idle_without_demand": lambda: [Message("evidence_no_demand")],
        }
        if self.context.is_simulated:
            gather |= dict.fromkeys([*_STALLED_COLUMNS, "stalled_in_spare_replicas"], list)
        remedy = f"remedy_{code}"
        if code == "idle_without_demand":
            remedy += self._idle_remedy(pool)
            if not self.context.sources:
                code, remedy, gather["idle_unlet"] = "idle_unlet", "remedy_idle_unlet", list
            elif not self.context.has_waits:
                code, gather["idle"] = "idle", lambda: [Message("evidence_queue_unknown")]
        lines += gather[code]() if code in gather else self.given.get(code) or self._losses(code)
        return Finding(code, total, amount, lines, Message(remedy, pool=pool))

    def _idle_remedy(self, name: str) -> str:
        cluster = self.context.cluster
        if name in cluster.pools and cluster.pools[name].is_rented and cluster.pools[name].rent_billed_on == "owned":
            return "_rented"
        return "_sold" if name in cluster.pools and cluster.price_per_gpu_hour(name) else ""

    def _queue(self) -> list[Message]:
        rows = self.context.workspace.rows("""
            SELECT job_size(job_gpus), sum(gpus * in_window_s(queued_s, dequeued_s)) AS asked, round(sum(weight)),
                sum(weight * (dequeued_s - queued_s)) / sum(weight)
            FROM holdings WHERE in_window_s(queued_s, dequeued_s) > 0 GROUP BY 1 ORDER BY asked DESC, 1""")
        size, asked, count, wait_s = rows[0]
        return [
            Message("evidence_queue", size=size, share=asked / sum(row[1] for row in rows), count=count, wait=wait_s)
        ]

    def _outages(self, code: str, against_reserved: str) -> list[Message]:
        rows = self.context.workspace.rows(f"""
            SELECT node, sum(hours) AS total, arg_max(reason, (hours, reason)) FROM (
                SELECT node, reason, sum(gpus * (end_s - start_s)) / 3600 AS hours FROM outages
                WHERE rank {against_reserved} {OUTAGE_CAUSES.index("reserved")} GROUP BY ALL)
            GROUP BY node HAVING total > 0 ORDER BY total DESC, node""")
        worst = [
            Message("evidence_node" if reason else "evidence_node_no_reason", node=node, hours=hours, reason=reason)
            for node, hours, reason in rows[:3]
        ]
        return [Message(code, count=len(rows), nodes=worst)]

    def _losses(self, code: str) -> list[Message]:
        outcomes = [name for name in self.context.cluster.reliability.lost_outcomes if _code("lost", name) == code]
        lost = "holdings WHERE list_contains(?, outcome) AND in_window_s(lost_from_s, end_s) > 0"
        if code == "lost_to_job_failures" and "lost_to_repeated_failures" in self.given:
            lost += f" AND NOT ({job_findings.IS_REPEATER})"
        count, total = self.context.workspace.row(f"SELECT round(sum(weight)), {_LOST_HOURS} FROM {lost}", outcomes)
        minutes = self.context.cluster.reliability.checkpoint_interval_minutes
        lines = [Message("evidence_losses", count=count, interval=minutes * 60)]
        user, name, repeats, hours = self.context.workspace.row(
            f"""SELECT user_name, job_name, round(sum(weight)), {_LOST_HOURS} AS hours FROM {lost}
            GROUP BY 1, 2 ORDER BY hours DESC, 1, 2 LIMIT 1""",
            outcomes,
        )
        if user or name:
            worst = "evidence_worst_job" if name else "evidence_worst_user"
            lines.append(Message(worst, user=user or NO_NAME, name=name, count=repeats, share=hours / total))
        return lines
