"""Max-min fair rates of flows over shared links, and the spine that ECMP's hash would pick."""

from typing import Any

import numpy
from numpy.typing import NDArray

Indices = NDArray[numpy.int64]
Switches = NDArray[numpy.bool_]


def max_min_rates(paths: Indices, capacities: NDArray[numpy.float64]) -> NDArray[numpy.float64]:
    """`paths` has a row for each hop, with each flow's link there. A hop that is not taken is a link without limit.

    Each round settles every link whose flows get no less on any other link, not only the tightest one.

    >>> max_min_rates(numpy.array([[0, 0, 1], [2, 1, 2]]), numpy.array([1.0, 2.0, numpy.inf])).tolist()
    [0.5, 0.5, 1.5]
    """
    rates, room, flows = numpy.zeros(paths.shape[1]), capacities.copy(), numpy.arange(paths.shape[1])
    while flows.size:
        shares = room / numpy.maximum(numpy.bincount(paths.ravel(), minlength=room.size), 1)
        offers = shares[paths]
        least = offers.min(axis=0)
        is_held_elsewhere = numpy.zeros(room.size, bool)
        is_held_elsewhere[paths[offers > least * (1 + 1e-9)]] = True
        is_settled = ~is_held_elsewhere[paths].all(axis=0)
        rates[flows[is_settled]] = least[is_settled]
        for hop in paths:
            room -= numpy.bincount(hop[is_settled], least[is_settled], room.size)
        paths, flows = paths[:, ~is_settled], flows[~is_settled]
    return rates


def hashed_spines(sources: Indices, targets: Indices, is_up: Switches, random: Any) -> Indices:
    """Draw a spine for each flow between two leaves, among those that both reach. `is_up` is leaves by spines."""
    spines: Indices = random.integers(is_up.shape[1], size=sources.size)
    retry = numpy.arange(sources.size)
    while (retry := retry[~(is_up[sources[retry], spines[retry]] & is_up[targets[retry], spines[retry]])]).size:
        spines[retry] = random.integers(is_up.shape[1], size=retry.size)
    return spines
