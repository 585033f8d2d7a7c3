"""The cluster file's workloads: the GPUs and hours that they take, and what each run or request costs."""

import math
from dataclasses import dataclass, replace

from goodflops.estimate import inference, training
from goodflops.estimate.request import Request, request_for
from goodflops.estimate.setting import Remarks
from goodflops.model import queueing, reliability
from goodflops.model.rounding import to_coin
from goodflops.spec.cluster import Cluster
from goodflops.spec.formats import coin_digits
from goodflops.spec.messages import Message
from goodflops.spec.workloads import Inference, Training
from goodflops.statement.result import Statement

# A plan prices the hours itself.
_REMARKS_ON_RATES = ("price_from_pool", "energy_from_pool", "energy_from_tdp", "power_left_out", "pools_without_price")


@dataclass(frozen=True)
class Load:
    """One workload in a month. Costs are at the pool's cost per allocated hour, which bears its idle time."""

    kind: str
    pool: str
    gpus_per_run: int
    runs_at_once: int
    gpus_needed: int
    gpu_hours: float
    # Useful FLOPs over the dense peak, in those hours.
    effective_share: float
    meets_limits: bool
    days_per_run: float | None = None
    wait_hours: float | None = None
    requests_per_month: float | None = None
    cost_per_month: float | None = None
    cost_per_run: float | None = None
    cost_per_million_requests: float | None = None


@dataclass(frozen=True)
class Sizing:
    """`nodes_needed` runs every workload at its busiest at once, and includes the spares."""

    gpus_needed: int
    nodes_needed: int
    spare_nodes: int
    usable_nodes: int
    verdict: Message


@dataclass(frozen=True)
class Workloads:
    loads: dict[str, Load]
    pools: dict[str, Sizing]


def loads_of(cluster: Cluster, remarks: Remarks) -> dict[str, Load]:
    loads = {}
    for name, job in cluster.workloads.items():
        request: Request[Training] | Request[Inference]
        if isinstance(job, Training):
            loads[name] = _training_load(request := request_for(cluster, Training, name, {}))
        else:
            loads[name] = _inference_load(request := request_for(cluster, Inference, name, {}))
        remarks.absorb(request.remarks, name, without=_REMARKS_ON_RATES)
        if not loads[name].meets_limits:
            remarks.warn("workload_misses_limits", name=name)
    return loads


def _training_load(request: Request[Training]) -> Load:
    job, pace = request.job, training.pace_for(request, training.trainer_for(request))
    days = job.tokens and pace.days(job.tokens)
    load = _queued(request, pace.gpus, days, pace.peak_s / pace.wall_s, job.concurrency, job.most_wait_hours)
    return replace(load, meets_limits=load.meets_limits and (days or 0) <= (job.deadline_days or math.inf))


def _inference_load(request: Request[Inference]) -> Load:
    job, month_s = request.job, request.cluster.hours_per_month * 3600
    best = inference.deployments(request, inference.mode_of(request), job)[0]
    gpus, share = job.gpus or best.gpus, 1 if job.requests else request.remarks.given_or(job, "load_share", 1.0)
    mfu = best.replica.mfu(best.requests_per_s) * best.replica.gpus / gpus
    load = _queued(request, gpus, job.requests and job.requests / best.requests_per_s / 86400, mfu * share, None, None)
    requests = best.requests_per_s * share * month_s * load.gpu_hours / gpus / request.cluster.hours_per_month
    return replace(load, requests_per_month=requests, meets_limits=inference.does_the_job(best, job))


def _queued(
    request: Request[Training] | Request[Inference],
    gpus: int,
    days: float | None,
    effective_share: float,
    at_once: int | None,
    most_wait_hours: float | None,
) -> Load:
    """Without `runs_per_month`, a workload runs without pause."""
    job, month_hours = request.job, request.cluster.hours_per_month
    assert request.pool
    if not (job.runs_per_month and days):
        if days:
            request.remarks.assume("runs_without_pause")
        count = at_once or 1
        return Load(
            job.kind, request.pool, gpus, count, gpus * count, gpus * count * month_hours, effective_share, True, days
        )
    running = job.runs_per_month * days * 24 / month_hours
    most_wait = most_wait_hours and most_wait_hours / (days * 24)
    count = at_once or (queueing.servers_for(running, most_wait) if most_wait else math.ceil(running - 1e-9) or 1)
    wait = queueing.mean_wait(count, running) if most_wait else None
    is_enough = running <= count + 1e-9 and (wait or 0) <= (most_wait or 0)
    wait_hours = wait * days * 24 if wait is not None and math.isfinite(wait) else None
    hours = gpus * min(running, count) * month_hours
    return Load(job.kind, request.pool, gpus, count, gpus * count, hours, effective_share, is_enough, days, wait_hours)


def hours_by_pool(loads: dict[str, Load]) -> dict[str, float]:
    pools = dict.fromkeys(load.pool for load in loads.values())
    return {pool: sum(load.gpu_hours for load in loads.values() if load.pool == pool) for pool in pools}


def priced(cluster: Cluster, loads: dict[str, Load], statement: Statement, usable_nodes: dict[str, float]) -> Workloads:
    def with_costs(load: Load) -> Load:
        per_hour = (statement.pools[load.pool].cost_per_gpu_hour or {}).get("allocated")
        if per_hour is None or not cluster.currency:
            return load
        digits, month = coin_digits(cluster.currency), load.gpu_hours * per_hour
        return replace(
            load,
            cost_per_month=to_coin(month, digits),
            cost_per_run=load.days_per_run and to_coin(load.days_per_run * 24 * load.gpus_per_run * per_hour, digits),
            cost_per_million_requests=load.requests_per_month and month / load.requests_per_month * 1e6,
        )

    sizings = {pool: _sizing(cluster, pool, loads, round(usable_nodes[pool])) for pool in hours_by_pool(loads)}
    return Workloads({name: with_costs(load) for name, load in loads.items()}, sizings)


def _sizing(cluster: Cluster, pool: str, loads: dict[str, Load], usable: int) -> Sizing:
    spec, gpus = cluster.reliability, sum(load.gpus_needed for load in loads.values() if load.pool == pool)
    working = math.ceil(gpus / cluster.pools[pool].gpus_per_node)
    under_repair = working * (spec.failures_per_1000_node_days or 0) / 1000 * spec.repair_days
    spares = reliability.spare_nodes(under_repair, spec.spares_service_level)
    nodes = working + spares
    code = "sizing_short" if nodes > usable else "sizing_exact" if nodes == usable else "sizing_ample"
    return Sizing(gpus, nodes, spares, usable, Message(code, pool=pool, nodes=nodes, count=abs(nodes - usable)))


def with_effective_rung(statement: Statement, loads: dict[str, Load]) -> Statement:
    """The rung covers the allocated hours that the workloads account for, and is priced on those alone."""
    pools, covered_hours, covered_cost = dict(statement.pools), 0.0, 0.0
    for name, hours in hours_by_pool(loads).items():
        pool = pools[name]
        allocated = pool.gpu_hours["allocated"] or 0
        share = sum(load.gpu_hours * load.effective_share for load in loads.values() if load.pool == name) / hours
        # A rung is never above the one before it, whatever mix of jobs `reliability` assumes.
        share = min(share, (pool.gpu_hours["kept"] or allocated) / allocated) if allocated else 0
        covered, costs = min(hours, allocated), pool.cost_per_gpu_hour
        per_hour = costs and costs["allocated"]
        costs = costs and costs | {"effective": per_hour / share if per_hour and share else None}
        pools[name] = replace(pool, gpu_hours=pool.gpu_hours | {"effective": covered * share}, cost_per_gpu_hour=costs)
        covered_hours += covered
        covered_cost += covered * (per_hour if isinstance(per_hour, float) else math.nan)
    if not (covered_hours and statement.cost):
        return statement
    effective = sum(pool.gpu_hours["effective"] or 0 for pool in pools.values())
    per_hour_costs = statement.cost.per_gpu_hour | {
        "effective": None if math.isnan(covered_cost) else covered_cost / effective
    }
    return replace(
        statement,
        gpu_hours=statement.gpu_hours | {"effective": effective},
        pools=pools,
        cost=replace(statement.cost, per_gpu_hour=per_hour_costs),
        coverage={"effective": min(1, covered_hours / (statement.gpu_hours["allocated"] or 1))},
        unknown={figure: reason for figure, reason in statement.unknown.items() if figure != "effective"},
        basis=statement.basis | {"effective": "assumed"},
    )
