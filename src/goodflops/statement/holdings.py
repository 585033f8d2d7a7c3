"""Gives each attempt its GPUs and its pool, as the table `holdings`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from goodflops.spec.errors import GoodflopsError
from goodflops.statement.context import Context
from goodflops.statement.gres import GpuCounter
from goodflops.statement.pools import Placement, PoolFinder
from goodflops.statement.tenants import find_owners

_ROUTES = "kind UBIGINT, pool VARCHAR, type_name VARCHAR, gpus DOUBLE, job_gpus DOUBLE, doubt VARCHAR"
_KIND = "gres, gpu_type, gres IS NULL, partition_name, node_pool, nodes IS NOT NULL"
_ONLY_IN_A_LEDGER = (
    "NULL::VARCHAR AS pod, NULL::DOUBLE AS part, NULL::DOUBLE AS whole_gpus, NULL::DOUBLE AS peak_gpu_util,"
    "NULL::BOOLEAN AS leads_gang, NULL::DOUBLE AS gang_end_s,"
)
# Slurm lets a job overrun by OverTimeLimit and KillWait; this is well beyond both.
_RUNAWAY = "is_open AND outcome = 'running' AND limit_s > 0 AND end_s - start_s > limit_s + greatest(limit_s / 2, 3600)"


def settle_runaways(context: Context, counter: GpuCounter) -> None:
    """Flag jobs that the database still shows as running far past their limit, and cut them there if asked."""
    rows = context.workspace.rows(f"""
        SELECT coalesce(job_id, raw_id, line::VARCHAR), gres, gpus, end_s - start_s, limit_s
        FROM attempts WHERE {_RUNAWAY} ORDER BY 4 DESC, 1""")
    jobs = [
        (job, gpus or sum(counter.count(gres).values()), run_s, limit_s) for job, gres, gpus, run_s, limit_s in rows
    ]
    is_capped = context.cluster.scheduler.runaway_jobs == "cap"
    if jobs := [job for job in jobs if job[1]]:
        context.warn(
            "runaway_jobs_capped" if is_capped else "runaway_jobs",
            count=len(jobs),
            jobs=[job[0] for job in jobs],
            hours=sum(gpus * run_s for _, gpus, run_s, _ in jobs) / 3600,
            allowed=sum(gpus * limit_s for _, gpus, _, limit_s in jobs) / 3600,
        )
    if is_capped:
        context.workspace.rows(f"UPDATE attempts SET end_s = start_s + limit_s, is_open = false WHERE {_RUNAWAY}")


def route_attempts(context: Context, counter: GpuCounter, finder: PoolFinder) -> None:
    """Make the view `placed` of the attempts with GPUs, and `routes` from each kind of them to GPUs and pools."""
    workspace = context.workspace
    workspace.create_table("node_pools", "node VARCHAR, node_pool VARCHAR", finder.node_pools.items())
    listed = "listed_nodes" if finder.node_pools else "(SELECT '' AS nodes, '' AS node WHERE false)"
    owner = find_owners(context)
    workspace.db.execute(f"""
        CREATE TABLE list_pools AS
        SELECT nodes, node_pool, count(*) / sum(count(*)) OVER (PARTITION BY nodes) AS share
        FROM {listed} LEFT JOIN node_pools USING (node) GROUP BY nodes, node_pool;
        CREATE VIEW placed AS
        SELECT attempts.*, {"" if context.ledger else _ONLY_IN_A_LEDGER}
            {"" if context.is_simulated else "NULL::DOUBLE AS known_lost_s,"}
            node_pool, coalesce(share, 1) AS share, hash({_KIND}) AS kind, {owner} AS owner
        FROM attempts LEFT JOIN list_pools USING (nodes) WHERE gres IS NOT NULL OR gpus > 0""")
    # Millions of attempts are of a few hundred kinds, so Python can decide each kind once.
    kinds = workspace.rows(f"SELECT kind, {_KIND}, list(DISTINCT cluster), count(start_s) FROM placed GROUP BY ALL")
    routes = [(route, *kind[-2:]) for kind in kinds for route in _routes(kind, counter, finder)]
    workspace.create_table("routes", _ROUTES, [route for route, _, _ in routes])
    for (_, pool, *_), clusters, started in routes:
        if pool and started:
            context.pool_clusters.setdefault(pool, set()).update(filter(None, clusters))
    _check_gpus_recorded(context, counter, sum(kind[-1] for kind in kinds if counter.has_unknown_shards(kind[1])))


def build_holdings(context: Context, counter: GpuCounter, finder: PoolFinder) -> None:
    workspace, reliability = context.workspace, context.cluster.reliability
    route_attempts(context, counter, finder)
    workspace.set_variables(
        lost_outcomes=list(reliability.lost_outcomes), checkpoint_s=reliability.checkpoint_interval_minutes * 60.0
    )
    # Where no job ever read above zero, the accounting does not measure the GPUs.
    has_gpu_util = (
        workspace.row("SELECT coalesce(bool_or(peak_gpu_util > 0), false) FROM placed")[0] if context.ledger else False
    )
    workspace.set_variables(names_jobs=context.names_jobs or bool(context.ledger), has_gpu_util=has_gpu_util)
    workspace.run_script(__file__, "holdings.sql")
    _check_pools_recorded(context)
    if counter.weights:
        context.assume(
            "gpu_weights", weights=[f"{name} = {weight:.3g}" for name, weight in sorted(counter.weights.items())]
        )
    if counter.ignored:
        context.assume("resources_ignored", names=[f"gres/{name}" for name in sorted(counter.ignored)])


def _routes(kind: Any, counter: GpuCounter, finder: PoolFinder) -> Iterator[tuple[Any, ...]]:
    key, gres, table_type, has_count, partition, node_pool, has_nodes, *_ = kind
    # A table's own count multiplies this one in SQL.
    counts = {table_type: counter.weight(table_type)} if has_count else counter.count(gres)
    for gpu_type, gpus in counts.items():
        placement = finder.place(node_pool, has_nodes, gpu_type, partition)
        # A job with two types of GPU says exactly how many of each it has, which beats an even split over its nodes.
        if len(counts) > 1 and placement.doubt == "gpu_type_differs":
            placement = Placement(finder.place(None, False, gpu_type, None).shares or placement.shares)
        for pool, share in placement.shares.items() or [(None, 1)]:
            yield key, pool, gpu_type, gpus * share, sum(counts.values()), placement.doubt


def _check_gpus_recorded(context: Context, counter: GpuCounter, unknown_shards: int) -> None:
    """Sources with no GPU say nothing about GPUs, so they must not make their period look idle."""
    with_gpus = [
        source
        for source in context.sources
        if context.ledger
        or (source.extent and (source.extent.has_gpu_counts or any(map(counter.count, source.extent.gres))))
    ]
    if not with_gpus and context.sources:
        first = context.sources[0]
        total, started = context.workspace.row("SELECT count(*), count(start_s) FROM attempts")
        if unknown_shards:
            raise GoodflopsError("only_shards", first.name, count=unknown_shards)
        if not started:
            raise GoodflopsError("no_job_started" if total else "no_jobs", first.name, count=total)
        if counter.ignored:
            raise GoodflopsError(
                "other_resources_only", first.name, names=sorted(counter.ignored), name=min(counter.ignored)
            )
        raise GoodflopsError("no_gpu_recorded" if first.is_slurm else "no_gpu_in_table", first.name, count=total)
    if unknown_shards:
        context.warn("shards_unknown", count=unknown_shards)
    for source in context.sources:
        if source not in with_gpus:
            context.warn("file_without_gpus", file=source.name)
    context.sources = with_gpus


def _check_pools_recorded(context: Context) -> None:
    """A site may record one kind of accelerator and not another. Its jobs then show on a pool's nodes, with none."""
    for pool in context.cluster.pools if context.pool_clusters else ():
        if pool not in context.pool_clusters:
            on_its_nodes = "SELECT count(start_s) FROM attempts JOIN list_pools USING (nodes) WHERE node_pool = ?"
            if count := context.workspace.row(on_its_nodes, pool)[0]:
                context.unrecorded_pools |= {pool}
                context.warn("pool_not_recorded", pool=pool, count=count)
            elif all(let.pool != pool for let in context.lets):
                context.warn("pool_without_jobs", pool=pool)


def warn_of_doubtful_pools(context: Context) -> None:
    """Report, for the window, hours whose pool is in doubt, and leave out those that fit none."""
    rows = context.workspace.rows("""
        SELECT doubt, coalesce(CASE WHEN doubt LIKE '%no_pool' THEN nodes END, gpu_type, partition_name, '?'),
            sum(gpus * in_window_s(start_s, end_s)) / 3600 AS hours
        FROM holdings WHERE doubt IS NOT NULL AND start_s IS NOT NULL
        GROUP BY ALL HAVING hours > 0 ORDER BY hours DESC, 2""")
    doubts: dict[str, dict[str, float]] = defaultdict(dict)
    for doubt, example, hours in rows:
        doubts[doubt][example] = hours
    if context.workspace.row("SELECT count(pool) = 0 AND count(*) > 0 FROM holdings WHERE start_s IS NOT NULL")[0]:
        types = context.workspace.rows("SELECT DISTINCT coalesce(nodes, gpu_type) FROM holdings ORDER BY 1 LIMIT 4")
        raise GoodflopsError(
            "no_job_in_any_pool", examples=[name for (name,) in types if name], pools=list(context.cluster.pools)
        )
    for doubt, examples in sorted(doubts.items()):
        context.warn(doubt, hours=sum(examples.values()), examples=list(examples)[:4])
    context.workspace.rows("DELETE FROM holdings WHERE pool IS NULL")
    if context.workspace.row("SELECT bool_or(spans_pools) FROM holdings")[0]:
        context.assume("split_evenly")
