"""Findings about single jobs, which need the ledger's detail. Each takes its hours out of a broader one, or out of
hours that no other finding holds."""

from collections.abc import Iterator
from dataclasses import dataclass

from goodflops.model.finance import without_vat
from goodflops.spec.formats import Money
from goodflops.spec.messages import Message
from goodflops.statement.context import Context
from goodflops.statement.result import NO_NAME

# A job is taken to leave its GPUs unused below this activity, once it has been watched for this long.
_UNUSED_SHARE, _UNUSED_AFTER_S = 0.02, 1800
_FAILURES_IN_A_ROW = 3
_JOB = "coalesce(job_id, raw_id, job_name, '?')"
IS_REPEATER = """outcome IN ('failed', 'out_of_memory')
    AND hash(cluster, account, user_name, job_name) IN (SELECT job FROM repeaters)"""


@dataclass(frozen=True)
class Carved:
    code: str
    out_of: str | None
    # GPU-seconds by pool.
    by_pool: dict[str, float]
    amount: float
    evidence: list[Message]


def carved_findings(context: Context) -> Iterator[Carved]:
    yield from _held_unused(context)
    yield from _repeated_failures(context)
    yield from _low_value(context)


def worst_jobs(context: Context, column: str) -> list[Message]:
    """Name the jobs with the most GPU-seconds in a column of `job_activity`."""
    rows = context.workspace.rows(f"""
        WITH jobs AS MATERIALIZED (
            SELECT min(id) AS id, sum({column}) / 3600 AS hours
            FROM job_activity JOIN holdings ON holdings.rowid = id WHERE ({column}) > 0 GROUP BY hash(cluster, {_JOB}))
        SELECT {_JOB}, user_name, hours, (SELECT count(*) FROM jobs)
        FROM jobs JOIN holdings ON holdings.rowid = id
        WHERE hours >= (SELECT min(hours) FROM (FROM jobs ORDER BY hours DESC LIMIT 3))
        ORDER BY hours DESC, 1 LIMIT 3""")
    jobs = [
        Message("evidence_job" if user else "evidence_node_no_reason", node=job, user=user, hours=hours)
        for job, user, hours, _ in rows
    ]
    return [Message("evidence_jobs", count=rows[0][3], jobs=jobs)] if rows else []


IS_UNUSED = f"own_seen_s >= {_UNUSED_AFTER_S} * gpus AND own_active_s < {_UNUSED_SHARE} * own_seen_s"


def _held_unused(context: Context) -> Iterator[Carved]:
    rows = context.workspace.rows(f"""
        SELECT pool, sum(own_seen_s - own_active_s), sum(own_stalled_cost)
        FROM job_activity JOIN holdings ON holdings.rowid = id WHERE {IS_UNUSED} GROUP BY pool""")
    if rows:
        by_pool = {pool: gpu_s for pool, gpu_s, _ in rows}
        yield Carved("stalled_held_unused", "stalled_low_activity", by_pool, sum(row[2] for row in rows), [])


def unused_evidence(context: Context) -> list[Message]:
    unused = f"coalesce(never_used_s, 0) + CASE WHEN {IS_UNUSED} THEN own_seen_s - own_active_s ELSE 0 END"
    return [Message("evidence_unused", share=_UNUSED_SHARE, time=_UNUSED_AFTER_S), *worst_jobs(context, unused)]


def _repeated_failures(context: Context) -> Iterator[Carved]:
    workspace = context.workspace
    workspace.db.execute(f"""
        CREATE TABLE repeaters AS
        WITH failed AS (
            SELECT *, sum(weight) OVER (PARTITION BY cluster, account, user_name, job_name) AS times FROM held
            WHERE outcome IN ('failed', 'out_of_memory') AND job_name IS NOT NULL
                AND in_window_s(lost_from_s, end_s) > 0)
        SELECT hash(cluster, account, user_name, job_name) AS job, failed.pool,
            coalesce(user_name, account) AS owner, job_name, round(max(times)) AS times,
            sum(gpus * overlap_s(lost_from_s, end_s, from_s, to_s)) AS gpu_s,
            sum(gpus * overlap_s(lost_from_s, end_s, from_s, to_s) * cost) / 3600 AS amount
        FROM failed JOIN rates ON failed.pool = rates.pool AND end_s > from_s AND lost_from_s < to_s
        WHERE round(times) >= {_FAILURES_IN_A_ROW} GROUP BY failed.pool, cluster, account, user_name, job_name""")
    if rows := workspace.rows("SELECT pool, sum(gpu_s), sum(amount) FROM repeaters GROUP BY 1"):
        worst = workspace.rows("SELECT owner, job_name, times, gpu_s FROM repeaters ORDER BY gpu_s DESC, 1, 2 LIMIT 3")
        total = sum(row[1] for row in rows)
        evidence = [
            Message("evidence_worst_job", user=owner or NO_NAME, name=name, count=times, share=gpu_s / total)
            for owner, name, times, gpu_s in worst
        ]
        by_pool = {pool: gpu_s for pool, gpu_s, _ in rows}
        yield Carved(
            "lost_to_repeated_failures", "lost_to_job_failures", by_pool, sum(row[2] for row in rows), evidence
        )


def _low_value(context: Context) -> Iterator[Carved]:
    """The hours are those that jobs kept and did not stall in; the sum is what they earned short of their cost."""
    cluster = context.cluster
    values = cluster.sales.value_per_gpu_hour
    if not (cluster.currency and (values or any(map(cluster.price_per_gpu_hour, cluster.pools)))):
        return
    rows = context.workspace.rows("""
        WITH stalls AS (
            SELECT account, partition_name AS partition, pool,
                sum(list_sum([no_activity_s, never_used_s, startup_s, checkpoint_s, data_wait_s, hang_s,
                    straggler_s, communication_s, 0])) AS stalled_s
            FROM job_activity JOIN holdings ON holdings.rowid = id GROUP BY ALL),
        used AS (SELECT account, "partition", pool, sum(gpu_s) AS gpu_s, sum(lost_gpu_s) AS lost_s, sum(cost) AS cost,
            sum(power_cost) AS power_cost FROM usage WHERE outcome <> 'leased' GROUP BY ALL)
        SELECT used.account, used.partition, used.pool, gpu_s - lost_s - coalesce(stalled_s, 0) AS rest_s,
            cost * 3600 / gpu_s, power_cost * 3600 / gpu_s
        FROM used LEFT JOIN stalls
            ON (used.account, used.partition, used.pool)
                IS NOT DISTINCT FROM (stalls.account, stalls.partition, stalls.pool)
        WHERE gpu_s > 0 AND rest_s > 1e-6 ORDER BY ALL""")
    by_pool: dict[str, float] = {}
    shortfalls: dict[str, float] = {}
    below_power_s = burnt = 0.0
    for account, partition, pool, gpu_s, cost, power_cost in rows:
        name = next((name for name in (account, partition) if name in values), None)
        stated = values[name] if name else cluster.price_per_gpu_hour(pool) if pool in cluster.pools else None
        if stated is not None and (value := without_vat(stated, cluster.tax.vat_on_sales)) < cost:
            by_pool[pool] = by_pool.get(pool, 0) + gpu_s
            shortfalls[name or pool] = shortfalls.get(name or pool, 0) + (cost - value) * gpu_s / 3600
            below_power_s += gpu_s * (value < power_cost)
            burnt += max(power_cost - value, 0) * gpu_s / 3600
    if by_pool:
        amount, worst = sum(shortfalls.values()), sorted(shortfalls, key=lambda name: -shortfalls[name])[:3]
        evidence = [
            Message(
                "evidence_below_cost",
                hours=sum(by_pool.values()) / 3600,
                amount=Money(amount, cluster.currency),
                names=worst,
            ),
            Message("evidence_below_power", hours=below_power_s / 3600, amount=Money(burnt, cluster.currency))
            if all(map(cluster.has_power_cost, by_pool))
            else Message("evidence_power_unknown"),
        ]
        yield Carved("low_value_jobs", None, by_pool, amount, evidence)
