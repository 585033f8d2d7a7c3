"""What holds guard back even where a node is to blame."""

from goodflops.diagnosis.finding import named
from goodflops.guarding.decision import WARNING, Decision
from goodflops.guarding.jobs import RunningJob
from goodflops.guarding.trail import MEMORY_DAYS, Trail
from goodflops.spec.guarding import Guard
from goodflops.spec.messages import Message

AT_ONCE_S = 300


def why_not(decision: Decision, job: RunningJob, bad_at_once: int, limits: Guard, trail: Trail) -> Message | None:
    if job.queue not in limits.queues:
        return Message("guard_queue_not_in", queue=job.queue)
    if job.why_no_restart:
        return job.why_no_restart
    if bad_at_once > limits.bad_nodes_at_once:
        return Message("guard_many_at_once", count=bad_at_once, most=limits.bad_nodes_at_once)
    restarts = [one for one in trail.of_job(job.name) if one.action == "restart" and one.attempt != job.attempt]
    if len({one.attempt for one in restarts}) >= limits.restarts_per_job:
        return Message("guard_restarts_spent", most=limits.restarts_per_job, days=MEMORY_DAYS)
    for earlier in restarts if decision.trigger != WARNING else ():
        if earlier.culprit_ranks == decision.culprit_ranks and not set(earlier.nodes) & set(decision.nodes):
            return Message("guard_follows_rank", ranks=named(decision.culprit_ranks), nodes=earlier.nodes)
    drained = {node for one in trail.since(decision.time_s - 3600) if one.action != "alert" for node in one.nodes}
    if not drained >= set(decision.nodes) and len(drained | set(decision.nodes)) > limits.drains_per_hour:
        return Message("guard_drains_spent", most=limits.drains_per_hour)
    return None
