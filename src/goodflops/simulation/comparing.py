"""Scenarios side by side over many seeds."""

from goodflops.simulation.figures import Estimate, Figures, estimate, gains
from goodflops.simulation.result import BASE, Scenario
from goodflops.simulation.sweep import Task
from goodflops.spec.cluster import Cluster
from goodflops.spec.messages import Message

USUAL_SEEDS = 10
# Of the work that was asked for. Dropping more is never put down to chance.
_DROPPED_BY_CHANCE = 0.01
_LOAD_KEYS = {"requests_per_s", "night_share", "peak_hour", "hourly_load", "load_noise"}


def is_random(cluster: Cluster) -> bool:
    rules, faults = cluster.simulation, cluster.simulation.faults
    return bool(
        cluster.reliability.failures_per_1000_node_days
        or faults.switch
        or faults.power_feed
        or faults.storage
        or rules.prediction
        or any(one.arrivals for one in rules.classes.values())
        or any(one.load_noise for one in rules.services.values())
    )


def _estimates(runs: list[Figures]) -> dict[tuple[str, ...], Estimate]:
    """A small class may have no job under some seeds."""
    paths = dict.fromkeys(path for run in runs for path in run if path[0] != "pools")
    return {path: estimate([run[path] for run in runs if path in run]) for path in paths}


def _demand(cluster: Cluster) -> dict[str, object]:
    """What decides the generated jobs and the requests. Time limits are no part of it."""
    rules = cluster.simulation
    return {
        name: one.arrivals.model_dump(exclude={"limit_factor"}) for name, one in rules.classes.items() if one.arrivals
    } | {name: {key: getattr(one, key) for key in _LOAD_KEYS} for name, one in rules.services.items()}


def _why_unranked(name: str, variants: dict[str, Cluster], base: list[Figures], dropped: Estimate) -> Message | None:
    """Less work wastes fewer hours and waits less, which is no gain."""
    if _demand(variants[name]) != _demand(variants[BASE]):
        return Message("scenario_changes_demand", name=name)
    asked = estimate([run["asked_gpu_hours",] for run in base]).mean
    if dropped.mean > (0 if dropped.is_clear else _DROPPED_BY_CHANCE * asked):
        return Message("scenario_drops_work", name=name, hours=dropped.mean)
    return None


def side_by_side(
    runs: dict[Task, Figures],
    variants: dict[str, Cluster],
    overrides: dict[str, list[str]],
    built_in: set[str],
    seeds: range,
) -> list[Scenario]:
    base = [runs[BASE, seed] for seed in seeds]
    ranked, unranked = list[Scenario](), list[Scenario]()
    for name, settings in overrides.items():
        own = [runs[name, seed] for seed in seeds]
        pairs = list(zip(base, own, strict=True))
        changes = _estimates(
            [{path: after[path] - before[path] for path in after if path in before} for before, after in pairs]
        )
        if not (why := _why_unranked(name, variants, base, changes["dropped_gpu_hours",])):
            changes = _estimates([gains(*pair) for pair in pairs]) | changes
        (unranked if why else ranked).append(Scenario(name, name in built_in, settings, _estimates(own), changes, why))
    by = ("gain",) if all(("gain",) in one.changes for one in ranked) else ("won_back_gpu_hours",)
    ranked.sort(key=lambda one: -one.changes[by].mean)
    return [Scenario(BASE, True, [], _estimates(base), {}), *ranked, *unranked]
