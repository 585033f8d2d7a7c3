"""Several cluster files on one calendar, in one currency and at one discount rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from goodflops.planning.decisions import coins, first_crossing, money
from goodflops.planning.forecast import Forecast, Model
from goodflops.planning.result import Plan
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.formats import Language
from goodflops.spec.messages import SCHEMA_VERSION, Message, plain

_LEAST_LOAD = 0.005
_RATE = "finance.discount_rate_per_year"


@dataclass(frozen=True)
class Option:
    name: str
    cost_per_useful_hour: float
    npv: float
    peak_funding: float
    monthly_cost: float
    useful_hours: float
    delay_months: float
    cash_so_far: list[float]
    # Both None without workloads.
    serves_workloads: bool | None
    cost_per_exaflop: float | None


@dataclass(frozen=True)
class OwnOrRent:
    """Owning is the cheaper from `load` (None if never) up to `up_to_load` (None if to full load)."""

    own: str
    rent: str
    load: float | None
    up_to_load: float | None
    verdict: Message


@dataclass(frozen=True)
class Comparison:
    """Several plans side by side. `to_dict` is the public view."""

    plans: list[Plan]
    currency: str
    months: int
    options: list[Option]
    best: str
    verdict: Message
    own_or_rent: list[OwnOrRent]
    assumptions: list[Message]
    warnings: list[Message]

    def to_dict(self, lang: Language = "en") -> dict[str, Any]:
        """Return what `goodflops plan --json` prints for several cluster files."""
        return {
            "schema_version": SCHEMA_VERSION,
            **{
                key: plain(getattr(self, key), lang)
                for key in ("currency", "months", "options", "best", "verdict", "own_or_rent")
            },
            "plans": [plan.to_dict(lang) for plan in self.plans],
            "assumptions": [message.to_dict(lang) for message in self.assumptions],
            "warnings": [message.to_dict(lang) for message in self.warnings],
        }


@dataclass(frozen=True)
class _Entrant:
    name: str
    model: Model
    exchange_rate: float
    discount_rate: float

    def run(self, **changes: Any) -> Forecast:
        return self.model.run({_RATE: [self.discount_rate]}, **changes)

    def cost_at(self, loads: Any) -> Any:
        return self.run(sold_share=loads[:, None]).cost_per_useful_hour * self.exchange_rate

    @property
    def is_rented(self) -> bool:
        return all(pool.is_rented for pool in self.model.cluster.pools.values())


def compare(plans: list[Plan], files: Sequence[str]) -> Comparison:
    """What outlasts the shortest plan counts at what it is then worth, so a late quote loses only its margin."""
    first = plans[0].model
    names = [plan.statement.name or file for plan, file in zip(plans, files, strict=True)]
    if len(set(names)) < len(names):
        names = [f"{index}. {name}" for index, name in enumerate(names, 1)]
    if len({plan.model.frame.first_month for plan in plans} - {None}) > 1:
        raise GoodflopsError(
            "starts_differ",
            starts=[f"{file}: {plan.model.frame.label(1)}" for plan, file in zip(plans, files, strict=True)],
        )
    # Rent has no life of its own to set the length by.
    bought = [plan for plan in plans if plan.capital or plan.model.cluster.plan.months]
    months, rate = (
        min(plan.model.frame.months for plan in bought or plans),
        first.cluster.finance.discount_rate_per_year,
    )
    entrants = [
        _Entrant(name, plan.model.over(months), _exchange_rate(first, plan.model, file), rate)
        for name, plan, file in zip(names, plans, files, strict=True)
    ]
    options = [_option(first, entrant, plan) for entrant, plan in zip(entrants, plans, strict=True)]
    by_npv = all(plan.model.cluster.has_sales for plan in plans)
    best, second = sorted(options, key=lambda option: -option.npv if by_npv else option.cost_per_useful_hour)[:2]
    verdict = Message(
        "verdict_choose_by_cost" if not by_npv else "verdict_choose_by_npv" if best.npv >= 0 else "verdict_none_pays",
        best=best.name,
        second=second.name,
        margin=money(first, best.npv - second.npv),
        cost=money(first, best.cost_per_useful_hour),
        other=money(first, second.cost_per_useful_hour),
    )
    if not by_npv and all(plan.workloads for plan in plans):
        best, verdict = _for_the_workloads(options)
    pairs = [(own, rent) for own in entrants for rent in entrants if rent.is_rented and not own.is_rented]
    warnings = [
        Message("in_file", file=file, message=warning)
        for plan, file in zip(plans, files, strict=True)
        for warning in plan.warnings
    ]
    assumptions = [
        Message("compared_on", months=months, rate=rate, currency=first.cluster.currency),
        Message("useful_hour"),
    ]
    crossings = [_own_or_rent(*pair) for pair in pairs]
    return Comparison(
        plans,
        first.cluster.currency or "",
        months,
        options,
        best.name,
        verdict,
        crossings,
        assumptions,
        _unlike(plans) + warnings,
    )


def _for_the_workloads(options: list[Option]) -> tuple[Option, Message]:
    """Slower hardware fills more hours with the same work, so hours cannot decide here."""
    ranked = sorted(options, key=lambda option: (not option.serves_workloads, option.cost_per_exaflop or math.inf))
    best, second = ranked[:2]
    if not second.serves_workloads:
        return best, Message(
            "verdict_only_one_serves" if best.serves_workloads else "verdict_none_serves", best=best.name
        )
    saving = 1 - (best.cost_per_exaflop or 0) / (second.cost_per_exaflop or math.inf)
    return best, Message("verdict_choose_by_work", best=best.name, second=second.name, saving=saving)


def _exchange_rate(first: Model, other: Model, file: str) -> float:
    ours, theirs = first.cluster, other.cluster
    if ours.currency == theirs.currency:
        return 1
    if theirs.currency in ours.exchange_rates:
        return ours.exchange_rates[theirs.currency]
    if ours.currency in theirs.exchange_rates:
        return 1 / theirs.exchange_rates[ours.currency]
    raise GoodflopsError("exchange_rate_missing", file, other=theirs.currency, currency=ours.currency)


def _option(first: Model, entrant: _Entrant, plan: Plan) -> Option:
    run, rate = entrant.run(), entrant.exchange_rate
    so_far = [coins(first, amount * rate) for amount in run.series("cash_so_far")[0]]
    per_hour, per_exaflop = float(run.cost_per_useful_hour[0]) * rate, None
    if plan.workloads:
        flops = sum(load.useful_flops for load in plan.workloads.loads.values())
        per_exaflop = per_hour * plan.months["useful_hours"][plan.model.month] / flops * 1e18
    return Option(
        entrant.name,
        per_hour,
        coins(first, run.npv[0] * rate),
        max(0, -min(so_far)),
        coins(first, plan.monthly.cost * rate),
        float(run.series("useful_hours").sum()),
        plan.model.cluster.plan.delay_months,
        so_far,
        plan.workloads.are_served if plan.workloads else None,
        per_exaflop,
    )


def _own_or_rent(own: _Entrant, rent: _Entrant) -> OwnOrRent:
    def saving(loads: Any) -> Any:
        return rent.cost_at(loads) - own.cost_at(loads)

    names = {"own": own.name, "rent": rent.name}
    load = first_crossing(saving, low=_LEAST_LOAD)
    if load != _LEAST_LOAD:
        return OwnOrRent(
            own.name,
            rent.name,
            load,
            None,
            Message("verdict_always_rent" if load is None else "verdict_own_from", **names, load=load),
        )
    # Rent that is owed used or not, and includes power, gains on owning as the load rises.
    up_to = first_crossing(lambda loads: -saving(loads), low=_LEAST_LOAD)
    return OwnOrRent(
        own.name,
        rent.name,
        0,
        up_to,
        Message("verdict_always_own" if up_to is None else "verdict_own_up_to", **names, load=up_to),
    )


def _unlike(plans: list[Plan]) -> list[Message]:
    pools = [pool for plan in plans for pool in plan.model.cluster.pools.values()]
    chips = sorted({pool.gpu for pool in pools if pool.gpu})
    warnings = []
    names = {frozenset(plan.workloads.loads if plan.workloads else ()) for plan in plans}
    if len(names) > 1:
        warnings.append(Message("workloads_differ"))
    if len(chips) > 1 and not all(names) and not any("relative_speed" in pool.model_fields_set for pool in pools):
        warnings.append(Message("chips_differ", chips=chips))
    if len({plan.failures is None for plan in plans}) > 1:
        warnings.append(Message("failures_in_some"))
    if len({plan.model.cluster.has_sales for plan in plans}) > 1:
        warnings.append(Message("sales_in_some"))
    if len({frozenset(plan.model.cluster.tax.model_fields_set & {"income_tax", "vat_on_sales"}) for plan in plans}) > 1:
        warnings.append(Message("tax_in_some"))
    return warnings
