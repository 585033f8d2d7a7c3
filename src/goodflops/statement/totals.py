"""Sums over periods, alike for a measured month and a forecast."""

import math
from collections import defaultdict
from collections.abc import Sequence

from goodflops.model.rounding import apportion
from goodflops.spec.cluster import Cluster
from goodflops.spec.formats import coin_digits
from goodflops.statement import money
from goodflops.statement.periods import ALLOCATED_FATES, Period, hours_of
from goodflops.statement.result import RUNGS, Cost, Ladder, PoolFigures


def by_fate(periods: Sequence[Period], fates: Sequence[str]) -> dict[str, float]:
    return {fate: hours_of(periods, fate) for fate in fates}


def ladder(periods: Sequence[Period], fates: Sequence[str]) -> Ladder:
    rungs: Ladder = dict.fromkeys(RUNGS)
    rungs["allocated"] = hours_of(periods, *ALLOCATED_FATES)
    if "lost" in fates:
        rungs["kept"] = hours_of(periods, *(fate for fate in ALLOCATED_FATES if fate != "lost"))
    if any(period.watched_gpu_s for period in periods):
        rungs["active"] = hours_of(periods, "active")
    if any(period.logged_gpu_s for period in periods):
        rungs["effective"] = math.fsum(period.effective_gpu_s for period in periods) / 3600
    if "idle" in fates:
        rungs["owned"] = math.fsum(period.gpus * (period.end_s - period.start_s) for period in periods) / 3600
        rungs["available"] = hours_of(periods, "idle", *ALLOCATED_FATES)
    return rungs


def by_pool(
    cluster: Cluster, periods: Sequence[Period], fates: Sequence[str], cost: Cost | None
) -> dict[str, PoolFigures]:
    own = {pool: [period for period in periods if period.pool == pool] for pool in cluster.pools}
    exact = {pool: sum(money.cost_by_line(some).values()) for pool, some in own.items()}
    costs = apportion(cost.total, exact, coin_digits(cost.currency)) if cost else {}
    figures = {}
    for pool, some in own.items():
        rungs = ladder(some, fates)
        # A pool with no price has no cost per hour, rather than a low one.
        is_priced = cost is not None and cluster.pools[pool].has_price
        per_hour = money.cost_per_gpu_hour(some, rungs) if is_priced else None
        figures[pool] = PoolFigures(rungs, by_fate(some, fates), costs.get(pool), per_hour)
    return figures


def by_cause(periods: Sequence[Period], fates: Sequence[str]) -> dict[str, dict[str, float]]:
    """Each fate's causes, the largest first."""
    gpu_s: dict[tuple[str, str], float] = defaultdict(float)
    for period in periods:
        for key, part in period.gpu_s.items():
            gpu_s[key] += part
    ranked = sorted(gpu_s, key=lambda key: -gpu_s[key])
    return {fate: {cause: gpu_s[fate, cause] / 3600 for own, cause in ranked if own == fate} for fate in fates}
