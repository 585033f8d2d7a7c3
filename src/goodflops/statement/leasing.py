"""A leased node is allocated to its tenant, once, whatever runs on it."""

import math
import time

from goodflops.model.leases import resolve_leases
from goodflops.spec.errors import GoodflopsError
from goodflops.statement.context import Context

_LEASED = "let INTEGER, pool VARCHAR, tenant VARCHAR, node VARCHAR, gpus DOUBLE, start_s DOUBLE, end_s DOUBLE"
# An open lease needs an end that sums can bear: the year 2200.
_FAR_S = 7.3e9


def list_leases(context: Context, from_s: float | None) -> None:
    """Make `leased_nodes`, with one row for all the nodes of a lease that does not name them."""
    if context.leases and not context.clock.is_dated:
        raise GoodflopsError("mixed_clocks", context.sources[0].name, other=context.leases[0].file)
    cluster = context.cluster
    context.lets = resolve_leases(
        context.leases, cluster, context.billing_zone, -math.inf if from_s is None else from_s
    )
    rows = (
        (
            index,
            let.pool,
            let.tenant,
            node,
            cluster.pools[let.pool].gpus_per_node * (1 if node else let.count),
            let.start_s,
            min(let.end_s, _FAR_S),
        )
        for index, let in enumerate(context.lets)
        for node in let.nodes or [None]
    )
    context.workspace.create_table("leased_nodes", _LEASED, rows)


def reach_of_leases(context: Context) -> tuple[float, float]:
    """From the first start to the last end, but not into the future once any lease has begun."""
    first_s, now_s = min(let.start_s for let in context.lets), time.time() // 3600 * 3600
    last_s = max(let.end_s for let in context.lets)
    return first_s, min(last_s, now_s if first_s < now_s else first_s + 30 * 86400)


def hold_leases(context: Context) -> None:
    """Put the leases into `holdings`, and take out the jobs' time on their nodes, which `leased_jobs` keeps."""
    workspace = context.workspace
    workspace.run_script(__file__, "leasing.sql")
    # Without names on both sides, a job cannot be told from the lease that it may run on.
    rows = workspace.rows("""
        SELECT DISTINCT jobs.pool FROM holdings AS jobs JOIN owners USING (owner)
        JOIN (SELECT DISTINCT pool, tenant, node IS NULL AS is_counted, start_s, end_s FROM leased_nodes) AS lets
            ON jobs.pool = lets.pool AND owners.tenant = lets.tenant AND (is_counted OR nodes IS NULL)
        WHERE outcome <> 'leased' AND jobs.start_s IS NOT NULL
            AND in_window_s(greatest(jobs.start_s, lets.start_s), least(jobs.end_s, lets.end_s)) > 0 ORDER BY 1""")
    if rows:
        context.warn("leases_beside_jobs", pools=[pool for (pool,) in rows])
    counts = context.cluster.billing.lease_last_day_counts is not False
    context.assume("lease_rule")
    context.assume("last_day_counts" if counts else "last_day_does_not_count")
