"""Notices that a job has left its rhythm, and has it diagnosed.

Ranks' clocks are never compared with each other's or with guard's: a rank is heard when its file changes.
"""

from dataclasses import dataclass, replace
from typing import Literal

from goodflops.connectors import injob_folder
from goodflops.diagnosis.diagnose import locate_and_price, price_of
from goodflops.diagnosis.hang import loss_from_progress
from goodflops.diagnosis.result import Diagnosis
from goodflops.diagnosis.weighing import weigh
from goodflops.guarding.jobs import RunningJob
from goodflops.injob.rank import heartbeat_s
from goodflops.readers.job_files import read_job_files
from goodflops.spec.cluster import Cluster
from goodflops.spec.collectives import Progress

Kind = Literal["stall", "slowness", "unheard"]
# Before the rhythm is known, and when no rank is heard at all.
LONG_SILENCE_S = 300
_HEARTBEATS_TO_MISS = 2.5
_DUMP_WAIT_S = 90
_ALIVE = ("running", "paused")


@dataclass(frozen=True)
class Trouble:
    kind: Kind
    # Tells it from the job's other troubles, also after guard's own restart.
    episode: str
    diagnosis: Diagnosis
    ranks: dict[int, Progress]
    heard: set[int]
    silence_s: float


def _silence_s(rank: Progress) -> float:
    return rank.written_s - rank.advanced_s


def _calls(ranks: dict[int, Progress]) -> dict[int, int]:
    return {number: rank.calls for number, rank in ranks.items()}


class Watch:
    """One attempt of one job. While all is well, only a few ranks' files are read."""

    def __init__(self, job: RunningJob, cluster: Cluster) -> None:
        self.job, self._cluster = job, cluster
        self._sample: dict[int, Progress] = {}
        self._heard_s = 0.0
        self._has_told_slowness = self._has_told_unheard = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.silent_since_s: float | None = None
        self._before: dict[int, Progress] = {}
        self._next_reading_s = 0.0
        self._stall: Trouble | None = None
        self._readings = 0
        # Set once guard has decided about this stall.
        self.is_settled = False

    @property
    def is_heard(self) -> bool:
        return bool(self._sample)

    @property
    def is_being_confirmed(self) -> bool:
        return self.silent_since_s is not None and self._readings < 2

    @property
    def is_excused(self) -> bool:
        return any(rank.excuse for rank in (self._before or self._sample).values())

    def ranks(self, numbers: set[int] | None = None) -> dict[int, Progress]:
        found = injob_folder.read_run(self.job.run, numbers) if self.job.run else {}
        return {number: rank for number, rank in found.items() if rank.started_s >= self.job.earliest_s}

    def _read_sample(self) -> dict[int, Progress]:
        size = next((rank.world_size for rank in (self._sample or self.ranks()).values()), 0)
        return self.ranks({0, size // 3, 2 * size // 3, size - 1}) or self.ranks() if size else {}

    def look(self, now_s: float) -> Trouble | None:
        before, self._sample = self._sample, self._read_sample()
        if self._sample != before:
            self._heard_s, self._has_told_unheard = now_s, False
        if before and _calls(before) != _calls(self._sample):
            self._start_afresh()
            return self._slowness()
        alive = [rank for rank in self._sample.values() if rank.state in _ALIVE]
        if alive and not self._has_told_unheard and now_s - self._heard_s > LONG_SILENCE_S:
            self._has_told_unheard, ranks = True, self.ranks()
            return self._trouble("unheard", ranks, set(), now_s - self._heard_s)
        if self.is_settled:
            return None
        if self.silent_since_s is None and (any(map(self._is_silent, alive)) or self._may_hide_a_stall(now_s)):
            self.silent_since_s = now_s
        if self.silent_since_s is None:
            return None if before else self._slowness()
        return self._follow_stall(now_s, now_s - self.silent_since_s) if now_s >= self._next_reading_s else None

    def _is_silent(self, rank: Progress) -> bool:
        return _silence_s(rank) > max(self._cluster.guard.least_silence_seconds, rank.patience_s or LONG_SILENCE_S)

    def _may_hide_a_stall(self, now_s: float) -> bool:
        """All the sampled ranks may be among the dead."""
        ranks = list(self._sample.values())
        if not ranks or len(ranks) == ranks[0].world_size or all(rank.state == "finished" for rank in ranks):
            return False
        return now_s - self._heard_s > 2 * _HEARTBEATS_TO_MISS * heartbeat_s(ranks[0].world_size)

    def _follow_stall(self, now_s: float, age_s: float) -> Trouble | None:
        before, ranks = self._before, self.ranks()
        size = next((rank.world_size for rank in ranks.values()), 1)
        self._before, self._readings = ranks, self._readings + 1
        self._next_reading_s = now_s + max(_HEARTBEATS_TO_MISS * heartbeat_s(size), min(age_s / 10, 60))
        if not before:
            return None
        if _calls(before) != _calls(ranks):
            self._start_afresh()
            return None
        heard = {number for number, rank in ranks.items() if rank.state in _ALIVE and rank != before[number]}
        waiting = [ranks[number] for number in heard]
        have_dumped = all((rank.dumped_s or 0) >= rank.advanced_s for rank in waiting)
        if not any(map(self._is_silent, waiting)) or not (have_dumped or age_s > _DUMP_WAIT_S):
            return None
        silence_s, last = min(map(_silence_s, waiting)), self._stall
        is_same = last and last.heard == heard and all(last.ranks[n].dumped_s == ranks[n].dumped_s for n in ranks)
        self._stall = (
            replace(last, ranks=ranks, silence_s=silence_s)
            if last and is_same
            else self._trouble("stall", ranks, heard, silence_s)
        )
        if loss := loss_from_progress(ranks):
            diagnosis = self._stall.diagnosis
            diagnosis.finding.loss = diagnosis.finding.loss and loss
            diagnosis.price = price_of(diagnosis, self._cluster, None, self.job.nodes, self.job.gpus)
        return self._stall

    def _slowness(self) -> Trouble | None:
        """Each rank dumps when it finds itself slower."""
        is_slower = bool(self._sample) and all(rank.is_slower for rank in self._sample.values())
        if not is_slower or self._has_told_slowness:
            self._has_told_slowness = is_slower
            return None
        self._has_told_slowness, ranks = True, self.ranks()
        return self._trouble("slowness", ranks, set(ranks), 0)

    def _diagnose(self, ranks: dict[int, Progress]) -> Diagnosis:
        dumps = self.job.run / "dumps" if self.job.run else None
        files = read_job_files([dumps] if dumps and dumps.is_dir() else [], None)
        files.progress = list(ranks.values())
        diagnosis = weigh(self.job.name, files, None, [])
        diagnosis.hosts = {number: self.job.node(host) or host for number, host in diagnosis.hosts.items()}
        locate_and_price(diagnosis, self._cluster, None, self.job.nodes, self.job.gpus)
        return diagnosis

    def _trouble(self, kind: Kind, ranks: dict[int, Progress], heard: set[int], silence_s: float) -> Trouble:
        marks = [rank.dumped_s or 0 if kind == "slowness" else rank.calls for rank in ranks.values()]
        return Trouble(kind, f"{kind} {max(marks, default=0):.0f}", self._diagnose(ranks), ranks, heard, silence_s)
