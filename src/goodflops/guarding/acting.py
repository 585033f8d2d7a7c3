"""Carries a decision out. Each step is on the trail before the next is taken."""

from functools import partial

from goodflops.connectors import injob_folder
from goodflops.guarding.decision import Decision, Step
from goodflops.guarding.jobs import Change, RunningJob, Scheduler
from goodflops.guarding.moving import request_name
from goodflops.guarding.trail import Trail
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.messages import Message


def _changes(decision: Decision, job: RunningJob, scheduler: Scheduler) -> list[Change]:
    if not scheduler.confirm(job):
        raise GoodflopsError("guard_job_ended")
    ranks = f", rank {','.join(map(str, decision.culprit_ranks[:8]))}" if decision.culprit_ranks else ""
    reason = f"goodflops: {decision.trigger} in job {job.name}{ranks}"
    changes = [change for node in decision.nodes for change in scheduler.isolation(node, reason)]
    if decision.action == "restart":
        return changes + scheduler.restart(job)
    assert job.run
    ask = partial(injob_folder.ask, job.run, "checkpoint", request_name(decision.time_s))
    return [*changes, Change("request_checkpoint", job.name, ask)]


def carry_out(decision: Decision, job: RunningJob, scheduler: Scheduler, trail: Trail) -> None:
    """A job is never restarted unless its bad nodes are out, or it would land on them again."""
    changes = []
    try:
        changes = _changes(decision, job, scheduler)
    except GoodflopsError as error:
        decision.error = Message("guard_error", error=error.message, place=error.file) if error.file else error.message
    for change in changes:
        step = Step(change.action, change.target, None)
        try:
            change.make()
        except GoodflopsError as error:
            step = Step(change.action, change.target, error.message)
        decision.steps.append(step)
        trail.did(decision, step)
        if step.error and change.is_needed:
            decision.error = Message("guard_error", error=step.error, place=f"{step.action} {step.target}")
            break
    trail.ended(decision)
