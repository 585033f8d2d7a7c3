"""What a reader of a run should know: the assumptions behind it, and what casts doubt on it."""

import numpy as np

from goodflops.simulation.fidelity import Fidelity
from goodflops.simulation.machines import machines_of
from goodflops.simulation.playing import Played
from goodflops.simulation.result import NeverRun
from goodflops.spec.messages import Message
from goodflops.statement.result import Window

_JOBS_NAMED = 100
_BACKLOG_SHARE = 0.1


def never_run(played: Played) -> list[NeverRun]:
    jobs = played.workload.jobs
    return [
        NeverRun(constraint, len(own), float(jobs.gpus[own].max()), jobs.names[own[:_JOBS_NAMED]].tolist())
        for constraint, numbers in played.records.never_run.items()
        if jobs and (own := [number for number in numbers if number >= 0])
    ]


def assumptions(played: Played, seed: int) -> list[Message]:
    rules, given, jobs = played.cluster.simulation, played.cluster.reliability, played.workload.jobs
    found = [Message("simulated_with" if rules.policy else "simulated_with_usual", policy=played.policy, seed=seed)]
    found.append(Message("demand_fixed"))
    minutes = (
        rules.start_minutes,
        given.checkpoint_interval_minutes,
        given.checkpoint_write_minutes,
        given.detection_minutes,
        given.restart_minutes,
    )
    found.append(
        Message(
            "overheads",
            **dict(
                zip(("start", "interval", "write", "detection", "restart"), (60 * one for one in minutes), strict=True)
            ),
        )
    )
    if not played.records.counts.get("faults"):
        found.append(Message("no_faults"))
    if (
        jobs
        and played.policy in ("easy", "slurm")
        and not rules.default_limit_hours
        and (count := int(np.isnan(jobs.limit_s).sum()))
    ):
        found.append(Message("limits_exact", count=count))
    return found


def warnings(played: Played, window: Window, fidelity: Fidelity | None) -> list[Message]:
    rules, counts, attempts = played.cluster.simulation, played.records.counts, played.attempts
    found = [one.reason for one in never_run(played)]
    if fidelity and not fidelity.is_close:
        waits_s = {"recorded": fidelity.recorded["wait_mean_s"], "simulated": fidelity.simulated["wait_mean_s"]}
        found.append(Message("replay_differs", **waits_s, error=fidelity.allocation_error))
    found += [Message(f"jobs_{what}", count=counts[what]) for what in ("timed_out", "out_of_retries") if what in counts]
    waits_on = (attempts["queued_s"] <= window.end_s) & (attempts["start_s"] > window.end_s)
    if waits_on.sum() > _BACKLOG_SHARE * len(waits_on):
        found.append(Message("backlog_at_end", count=int(waits_on.sum())))
    if unknown := machines_of(played.cluster, played.workload).unknown_nodes:
        found.append(Message("events_not_replayed", names=unknown))
    accounts, used = {kind.account for kind in played.workload.kinds}, set(np.unique(attempts["class"]).tolist())
    unused = [f"quotas.{name}" for name in rules.quotas if name not in accounts]
    unused += [f"classes.{name}" for number, name in enumerate(rules.classes) if number not in used]
    unused += ["slurm"] * bool(rules.slurm.model_fields_set and played.policy != "slurm" and not rules.scenarios)
    return found + [Message("rules_unused", names=unused)] * bool(unused)
