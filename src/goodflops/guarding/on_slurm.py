"""Slurm: drain, then requeue."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from goodflops.connectors import injob_folder, slurm_jobs
from goodflops.connectors.slurm_jobs import SlurmJob
from goodflops.guarding.jobs import Change, RunningJob
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.messages import Message

# munge refuses clocks that are further apart.
_CLOCKS_APART_S = 300


def _attempt(job: SlurmJob) -> str:
    return f"{job.raw_id}.{job.restarts}"


class OnSlurm:
    name = "slurm"

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._hosts_of: dict[str, str] | None = None

    def running(self) -> list[RunningJob]:
        if self._hosts_of is None:
            self._hosts_of = {node: host for host, node in slurm_jobs.node_names().items()}
        hosts_of = self._hosts_of
        return [
            RunningJob(
                name=job.job_id,
                attempt=_attempt(job),
                queue=job.partition,
                node_of={hosts_of.get(node, node): node for node in job.nodes} | {node: node for node in job.nodes},
                gpus=job.gpus,
                earliest_s=(job.start_s or 0) - _CLOCKS_APART_S,
                why_no_restart=None if job.can_requeue else Message("guard_no_requeue"),
                run=self._run_of(job),
            )
            for job in slurm_jobs.running_jobs()
        ]

    def _run_of(self, job: SlurmJob) -> Path | None:
        """Only a folder of the job's own user: another user's files must not move it."""
        folders = injob_folder.job_folders(job.raw_id, job.user, self._folder)
        run = injob_folder.newest_run(folders, f"{job.restarts}.*")
        with suppress(OSError, KeyError):
            return run if run and run.owner() == job.user else None
        return None

    def _still_running(self, job: RunningJob) -> SlurmJob | None:
        now = slurm_jobs.queued_job(job.attempt.partition(".")[0])
        return now if now and now.state == "RUNNING" and _attempt(now) == job.attempt else None

    def confirm(self, job: RunningJob) -> bool:
        now = self._still_running(job)
        if now and not now.can_requeue:
            raise GoodflopsError("guard_no_requeue")
        return now is not None

    def isolation(self, node: str, reason: str) -> list[Change]:
        return [] if slurm_jobs.is_drained(node) else [Change("drain", node, partial(slurm_jobs.drain, node, reason))]

    def restart(self, job: RunningJob) -> list[Change]:
        raw_id = job.attempt.partition(".")[0]

        def requeue() -> None:
            # Slurm would requeue a job that has just finished, too.
            if not self._still_running(job):
                raise GoodflopsError("guard_job_ended")
            slurm_jobs.requeue(raw_id)

        return [
            Change("requeue", job.name, requeue),
            Change("start_now", job.name, partial(slurm_jobs.start_soon, raw_id), is_needed=False),
        ]
