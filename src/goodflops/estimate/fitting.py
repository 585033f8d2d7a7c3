"""Fits constants to measured runs, and tells how well they carry over to runs that they have not seen."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy

from goodflops.estimate.cases import Case

BAND_SHARE = 0.8
# In logarithms: how far a run scatters, and how far a constant is thought to be from where it starts.
_RUN_SPREAD = 0.1
_EFFICIENCY_SPREAD, _OTHER_SPREAD = 0.1, 0.3
# The runs of one source share their software, and so count for no more than this many.
_RUNS_PER_SOURCE = 8
_OWN_RUN_WEIGHT = 25
_FIGURE_WEIGHTS = {"step_time_s": 1, "output_tokens_per_s": 1, "tpot_ms": 0.5, "ttft_ms": 0.25}


def scored_figure(case: Case) -> str | None:
    """Return the name of the measured figure that a run is judged by."""
    return next((name for name in ("step_time_s", "output_tokens_per_s") if name in case.measured), None)


def log_error(case: Case, constants: Any) -> float:
    name = scored_figure(case)
    assert name
    return math.log(case.predicted(constants)[name] / case.measured[name])


def fit(cases: Sequence[Case], start: Any, names: Sequence[str], is_own: bool = False) -> Any:
    """Return `start` with the named constants moved to suit the runs. A constant that no run bears on stays.

    A team's own runs speak for the very software that it will use, and so may move the constants much further.
    """
    from scipy.optimize import least_squares

    counts = Counter(case.run.facts.source for case in cases)
    shares = [_OWN_RUN_WEIGHT if is_own else min(1, _RUNS_PER_SOURCE / counts[case.run.facts.source]) for case in cases]
    weights = [math.sqrt(share) / _RUN_SPREAD for share in shares]
    most_efficiency = 1.5 if is_own else 1
    origin = numpy.log([getattr(start, name) for name in names])
    spreads = numpy.array([_EFFICIENCY_SPREAD if "efficiency" in name else _OTHER_SPREAD for name in names])
    highest = [most_efficiency if "efficiency" in name else 1 if "leak" in name else 1e6 for name in names]

    def constants_at(point: Any) -> Any:
        return start.model_copy(update=dict(zip(names, numpy.exp(point).tolist(), strict=True)))

    def residuals(point: Any) -> list[float]:
        constants, found = constants_at(point), list((point - origin) / spreads)
        for case, weight in zip(cases, weights, strict=True):
            predicted, measured = case.predicted(constants), case.measured
            for name in sorted(_FIGURE_WEIGHTS.keys() & measured.keys() & predicted.keys()):
                found.append(weight * _FIGURE_WEIGHTS[name] * math.log(predicted[name] / measured[name]))
        return found

    bounds = numpy.minimum(origin, math.log(0.02)) - 0.5, numpy.maximum(numpy.log(highest), origin + 1e-6)
    point = origin
    # What a competent team would choose for an empty cell depends on the constants in turn.
    for _ in range(2):
        for case in cases:
            case.choose(constants_at(point))
        point = least_squares(residuals, point, bounds=bounds, loss="soft_l1", xtol=1e-6, ftol=1e-6).x
    return start.model_copy(update={name: float(f"{math.exp(x):.3g}") for name, x in zip(names, point, strict=True)})


def held_out_errors(
    cases: Sequence[Case], group_of: Callable[[Case], Hashable], fit_on: Callable[[list[Case]], Any]
) -> list[float]:
    """Return each run's log error under the constants that were fitted without its group."""
    errors = [0.0] * len(cases)
    for group in dict.fromkeys(map(group_of, cases)):
        constants = fit_on([case for case in cases if group_of(case) != group])
        for index, case in enumerate(cases):
            if group_of(case) == group:
                case.choose(constants)
                errors[index] = log_error(case, constants)
    return errors


def band_of(log_errors: Sequence[float]) -> float | None:
    """Return the reach that holds a new run eight times in ten, by the conformal rank. None for too few runs."""
    rank = math.ceil(BAND_SHARE * (len(log_errors) + 1))
    return math.expm1(sorted(map(abs, log_errors))[rank - 1]) if rank <= len(log_errors) else None
