"""Scenarios side by side over many seeds."""

from goodflops.simulation.figures import Estimate, Figures, estimate, gains
from goodflops.simulation.result import BASE, Scenario
from goodflops.simulation.sweep import Task
from goodflops.spec.cluster import Cluster

USUAL_SEEDS = 10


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


def side_by_side(
    runs: dict[Task, Figures], overrides: dict[str, list[str]], built_in: set[str], seeds: range
) -> list[Scenario]:
    base = [runs[BASE, seed] for seed in seeds]
    others = []
    for name, changes in overrides.items():
        own = [runs[name, seed] for seed in seeds]
        differences = [
            gains(before, after) | {path: after[path] - before[path] for path in after if path in before}
            for before, after in zip(base, own, strict=True)
        ]
        others.append(Scenario(name, name in built_in, changes, _estimates(own), _estimates(differences)))
    by = ("gain",) if all(("gain",) in one.changes for one in others) else ("won_back_gpu_hours",)
    return [Scenario(BASE, True, [], _estimates(base), {}), *sorted(others, key=lambda one: -one.changes[by].mean)]
