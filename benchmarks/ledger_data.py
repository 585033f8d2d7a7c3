"""Fills a ledger with seeded jobs and hourly telemetry: about 500,000 jobs a month for each 1,250 nodes.

python benchmarks/ledger_data.py LEDGER NODES FIRST_DAY DAYS DAYS_IN_A_COMMIT
"""

import sys
from pathlib import Path
from random import Random

from sacct_file import START_S

from goodflops.spec.observations import Batch, Coverage, NodeEvent
from goodflops.spec.workspace import open_workspace
from goodflops.store.writer import commit, open_ledger, stage

# In each slot, each ten nodes run nine labelled one-GPU jobs on two nodes, and one job of two to eight nodes.
_SLOT_S = 86400 / 14
_JOBS = f"""
INSERT INTO new_attempts BY NAME
WITH slots AS (
    SELECT slot, place, first_node, (slot * 100000 + first_node + place)::BIGINT AS job
    FROM range($first_day * 14, ($first_day + $days) * 14) AS a(slot), range(10) AS b(place),
        range(0, $nodes, 10) AS c(first_node)
),
timed AS (
    SELECT *, floor({START_S} + (slot + hash(job, 1) % 100 / 1000) * {_SLOT_S})::DOUBLE AS start_s,
        start_s + 60 + hash(job, 2) % 5400 AS end_s, 2 + (hash(job, 5) % 7)::BIGINT AS size,
        (hash(job, 6) % 800)::BIGINT AS person
    FROM slots
)
SELECT 'synthetic' AS cluster, job || '|' || start_s AS attempt_key, job::VARCHAR AS job_id, job::VARCHAR AS raw_id,
    CASE hash(job, 8) % 20 WHEN 0 THEN 'failed' WHEN 1 THEN 'cancelled' WHEN 2 THEN 'preempted'
        ELSE 'completed' END AS outcome,
    start_s - hash(job, 3) % 60 * (hash(job, 4) % 40) AS submit_s, submit_s AS queued_s, start_s, end_s,
    false AS is_open,
    CASE WHEN place = 0 THEN printf('gpu[%05d-%05d]', first_node + 2, first_node + 1 + size)
        ELSE printf('gpu%05d', first_node + place % 2) END AS nodes,
    'gres/gpu=' || CASE WHEN place = 0 THEN size * 8 ELSE 1 END AS gres,
    printf('train-%d', (hash(job, 9) % 10000)::BIGINT) AS job_name, printf('u%04d', person) AS user_name,
    printf('team%02d', person % 60) AS account, 'gpu' AS partition_name
FROM timed"""
_TELEMETRY = f"""
INSERT INTO new_gpu_hours BY NAME
WITH labelled AS (
    SELECT nodes AS node, raw_id AS holder, start_s AS from_s, end_s,
        3600 * unnest(range((start_s // 3600)::BIGINT, ceil(end_s / 3600)::BIGINT)) AS hour_s
    FROM new_attempts WHERE gres = 'gres/gpu=1'
),
parts AS (SELECT node, holder, hour_s, least(end_s, hour_s + 3600) - greatest(from_s, hour_s) AS gpu_s FROM labelled),
rest AS (
    SELECT node, '' AS holder, hour_s, 8 * 3600 - coalesce(sum(gpu_s), 0) AS gpu_s
    FROM (SELECT printf('gpu%05d', number) AS node, {START_S} + hour * 3600 AS hour_s
        FROM range($nodes) AS a(number), range($first_day * 24, ($first_day + $days) * 24) AS b(hour))
    LEFT JOIN parts USING (node, hour_s) GROUP BY node, hour_s
)
SELECT '' AS cluster, node, holder, hour_s AS start_s, 8 AS node_gpus, gpu_s AS observed_gpu_s,
    gpu_s * (hash(node, holder, hour_s) % 60) / 100 AS active_gpu_s, 'DCGM_FI_PROF_SM_ACTIVE' AS metric,
    gpu_s AS metered_gpu_s, gpu_s / 3600 * 0.4 AS energy_kwh, 60 AS peak_memory_gib, 70 AS peak_temperature_c
FROM (FROM parts UNION ALL FROM rest)"""


def cluster_file(nodes: int) -> str:
    return f"""
currency: CNY
depreciation_months: 48
sites: {{main: {{timezone: Asia/Shanghai, pue: 1.25, power_price_per_kwh: 0.6, carbon_kg_per_kwh: 0.55}}}}
pools:
  h100: {{nodes: "gpu[00000-{nodes - 1:05}]", gpus_per_node: 8, node_price: 2e6, node_busy_kw: 8, node_idle_kw: 2}}
sales: {{price_per_gpu_hour: 16}}
"""


def add_days(ledger: Path, nodes: int, first_day: int, days: int) -> None:
    start_s, end_s = (START_S + day * 86400 for day in (first_day, first_day + days))
    outages = [
        NodeEvent(
            "synthetic",
            f"gpu{Random(at_s).randrange(nodes):05}",
            at_s,
            at_s + 3600 * (1 + at_s % 29),
            "drained",
            "ECC errors",
        )
        for at_s in range(start_s, end_s, 7_500_001 // nodes)
    ]
    coverage = [Coverage("synthetic", kind, "slurm", start_s, end_s) for kind in ("jobs", "node_events")]
    open_ledger(ledger, create=True)
    with open_workspace() as workspace:
        stage(workspace, Batch(node_events=outages, coverage=coverage))
        for query in (_JOBS, _TELEMETRY):
            workspace.db.execute(query, {"nodes": nodes, "first_day": first_day, "days": days})
        commit(ledger, workspace)


if __name__ == "__main__":
    node_count, first, count, at_once = map(int, sys.argv[2:])
    for day in range(first, first + count, at_once):
        add_days(Path(sys.argv[1]), node_count, day, min(at_once, first + count - day))
