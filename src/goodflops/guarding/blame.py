"""Whether a trouble is a node's fault. In doubt it is not: a healthy node drained is the worst result."""

import re
from typing import NamedTuple

from goodflops.diagnosis.finding import named
from goodflops.guarding.jobs import RunningJob
from goodflops.guarding.watching import Trouble
from goodflops.spec.guarding import Guard
from goodflops.spec.messages import Message

_HARDWARE_ERROR = re.compile(
    r"(?i)uncorrectable|\bECC\b|nvlink|fallen off|unspecified launch failure|busy or unavailable|\bXid\b|HBM .*error"
)
# What a rank gets when another one fails.
_ERROR_OF_A_VICTIM = re.compile(
    r"(?i)^Dist(Backend|Network|Store)Error|connection (closed|reset)|remote process exited|timed out|broken pipe"
)
_RANK_ZERO_TIMES = 4


class Blame(NamedTuple):
    """Without nodes, `reason` says why not."""

    nodes: list[str]
    reason: Message


def _not_a_node(code: str, **values: object) -> Blame:
    return Blame([], Message(code, **values))


def blame(trouble: Trouble, job: RunningJob, limits: Guard) -> Blame | None:
    """None while it may still pass by itself."""
    if trouble.kind != "stall":
        return _not_a_node(f"guard_{trouble.kind}", time=trouble.silence_s)
    diagnosis, ranks = trouble.diagnosis, trouble.ranks
    culprits = [ranks[number] for number in diagnosis.culprit_ranks if number in ranks]
    living = [rank for rank in culprits if rank.rank in trouble.heard]
    excused = [rank for rank in culprits or ranks.values() if rank.excuse and rank.state in ("running", "paused")]
    # Having been busy does not explain why a rank fell silent.
    excused = [
        rank for rank in excused if rank.excuse != "busy" or rank.state == "paused" or rank.rank in trouble.heard
    ]
    # A rank may have nothing to do while others save.
    excused += [rank for rank in ranks.values() if living and (rank.state == "paused" or rank.excuse == "checkpoint")]
    is_mismatch = diagnosis.verdict == "mismatch" and not diagnosis.finding.has_run_on
    if excused:
        if trouble.silence_s < limits.pause_minutes * 60:
            return None
        return _not_a_node("guard_long_pause", rank=excused[0].rank, work=excused[0].excuse, time=trouble.silence_s)
    if is_mismatch:
        return _not_a_node("guard_mismatch")
    is_idle = bool(living) and diagnosis.finding.place != "inside_communication"
    if is_idle or not culprits:
        times = _RANK_ZERO_TIMES if any(rank.rank == 0 for rank in living) else 1
        if trouble.silence_s < limits.live_rank_seconds * times:
            return None
    if diagnosis.verdict not in ("hang", "missing") or not culprits:
        # All may be at some work of their own, such as a last evaluation.
        has_waiters = diagnosis.verdict in ("hang", "missing") or len(trouble.heard) < len(ranks)
        is_early = not has_waiters and trouble.silence_s < limits.pause_minutes * 60
        return None if is_early else _not_a_node("guard_no_culprit", time=trouble.silence_s)
    for rank in ranks.values():
        is_own_error = rank.error and not _HARDWARE_ERROR.search(rank.error)
        if is_own_error and (rank in culprits or not _ERROR_OF_A_VICTIM.search(rank.error or "")):
            return _not_a_node("guard_own_error", rank=rank.rank, error=rank.error)
    if ended := [rank.rank for rank in culprits if rank.state == "finished"]:
        return _not_a_node("guard_left_early", ranks=named(ended))
    if is_idle and any(rank.patience_s is None for rank in living):
        return _not_a_node("guard_no_rhythm")
    nodes = [job.node(rank.host) for rank in culprits]
    if None in nodes or len(culprits) < len(diagnosis.culprit_ranks):
        return _not_a_node("guard_host_unknown", ranks=named(diagnosis.culprit_ranks))
    return Blame(sorted(set(filter(None, nodes))), Message("guard_stalled", time=trouble.silence_s))
