"""What rules a place out. What it does not state, it does not meet."""

import re
from collections.abc import Iterator

from goodflops.placing.catalogue import Venue
from goodflops.spec.messages import Message
from goodflops.spec.places import REDUNDANCIES, Task

_VERSIONED = re.compile(r"(.+?)\s*(>=|==|=|[ -])\s*(\d+(?:\.\d+)*)")


def _parts(text: str) -> tuple[str, str, tuple[int, ...]]:
    found = _VERSIONED.fullmatch(text.lower())
    return (found[1], found[2], tuple(map(int, found[3].split(".")))) if found else (text.lower(), "", ())


def has_software(wanted: str, offered: tuple[str, ...]) -> bool:
    """
    >>> [has_software(one, ("CUDA 12.4", "nccl")) for one in ("cuda", "cuda 12", "cuda>=12.10", "nccl>=2", "rocm")]
    [True, True, False, False, False]
    """
    name, sign, version = _parts(wanted)
    own = [own for other, _, own in map(_parts, offered) if other == name]
    return any(one + (0,) * len(version) >= version if sign == ">=" else one[: len(version)] == version for one in own)


def _is_within(region: str, allowed: tuple[str, ...]) -> bool:
    """cn-east is within cn."""
    return any(f"{region}-".lower().startswith(f"{one}-".lower()) for one in allowed)


def unmet(task: Task, venue: Venue) -> Iterator[Message]:
    terms, unstated = venue.terms, Message("unstated")
    nodes, each = venue.shape(task.gpus)
    if task.memory_gb and (venue.chip is None or venue.chip.memory_gb < task.memory_gb):
        yield Message(
            "unmet_memory", needed=task.memory_gb, has=f"{venue.chip.memory_gb:g} GB" if venue.chip else unstated
        )
    if missing := [name for name in task.software if not has_software(name, terms.software)]:
        yield Message("unmet_software", names=missing)
    if task.regions and not (terms.region and _is_within(terms.region, task.regions)):
        yield Message("unmet_residency", regions=task.regions, has=terms.region or unstated)
    if task.most_latency_ms is not None and (terms.latency_ms is None or terms.latency_ms > task.most_latency_ms):
        yield Message(
            "unmet_latency",
            most=task.most_latency_ms,
            has=unstated if terms.latency_ms is None else f"{terms.latency_ms:g} ms",
        )
    if task.power_redundancy and REDUNDANCIES.index(terms.power_redundancy or "n") < REDUNDANCIES.index(
        task.power_redundancy
    ):
        yield Message(
            "unmet_power_redundancy",
            needed=task.power_redundancy.upper(),
            has=(terms.power_redundancy or "").upper() or unstated,
        )
    if nodes * each > venue.most_gpus:
        yield Message("unmet_quota", needed=nodes * each, has=venue.most_gpus)
