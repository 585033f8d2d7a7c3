"""One round: look at every job, decide, and act."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from goodflops.diagnosis.booking import book
from goodflops.guarding import moving
from goodflops.guarding.acting import carry_out
from goodflops.guarding.blame import blame
from goodflops.guarding.decision import WARNING, Decision, Guarded
from goodflops.guarding.jobs import RunningJob, Scheduler
from goodflops.guarding.limits import AT_ONCE_S, why_not
from goodflops.guarding.signs import warned_nodes
from goodflops.guarding.trail import Trail
from goodflops.guarding.watching import Trouble, Watch
from goodflops.spec.cluster import Cluster
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.messages import Message

# The scheduler and the ledger are asked less often than the ranks' files.
_LIST_EVERY_S, _LEDGER_EVERY_S = 10, 60


class Rounds:
    def __init__(self, scheduler: Scheduler, cluster: Cluster, ledger: Path | None, trail: Trail, apply: bool) -> None:
        self._scheduler, self._cluster, self._ledger, self._trail = scheduler, cluster, ledger, trail
        self._limits, self._apply = cluster.guard, apply
        self._watches: dict[tuple[str, str], Watch] = {}
        self._next_list_s = self._next_ledger_s = 0.0
        self._told: set[tuple[str, str]] = set()

    @property
    def is_unsure(self) -> bool:
        return any(watch.is_being_confirmed for watch in self._watches.values())

    def run(self, steady_s: float, now_s: float) -> Guarded:
        """`steady_s` is on a clock that never jumps, `now_s` on the calendar."""
        self._now_s, self._result = now_s, Guarded(not self._apply, str(self._trail.path))
        if steady_s >= self._next_list_s:
            self._next_list_s = steady_s + _LIST_EVERY_S
            try:
                self._list_jobs()
            except GoodflopsError as error:
                self._result.error = error
        watches, troubles = list(self._watches.values()), []
        for watch in watches:
            with self._going_on(watch.job.name):
                troubles += [(watch, trouble)] if (trouble := watch.look(steady_s)) else []
        self._on_troubles(troubles, steady_s)
        for decision in list(moving.after_checkpoints(watches, self._limits, self._trail, now_s)):
            self._settle(decision, self._watches[str(decision.job), str(decision.attempt)].job, 0)
        if self._ledger and steady_s >= self._next_ledger_s and not self._result.error:
            self._next_ledger_s = steady_s + _LEDGER_EVERY_S
            self._on_warnings(self._ledger)
        self._result.running_jobs = len(watches)
        self._result.watched_jobs = sum(watch.is_heard for watch in watches)
        return self._result

    @contextmanager
    def _going_on(self, subject: str) -> Iterator[None]:
        """One job's files, which any user can write, must not end the watch over the rest."""
        try:
            yield
        except Exception as error:
            reason = error.message if isinstance(error, GoodflopsError) else f"{type(error).__name__}: {error}"[:200]
            if (kind := (subject, type(error).__name__)) not in self._told:
                self._told.add(kind)
                self._result.warnings.append(Message("guard_error", place=subject, error=reason))

    def _list_jobs(self) -> None:
        watches = {}
        for job in self._scheduler.running():
            watch = self._watches.get((job.name, job.attempt))
            watches[job.name, job.attempt] = watch if watch and watch.job == job else Watch(job, self._cluster)
        self._watches = watches
        self._trail.forget_old(self._now_s)

    def _on_troubles(self, troubles: list[tuple[Watch, Trouble]], steady_s: float) -> None:
        blamed = [(*pair, found) for pair in troubles if (found := blame(pair[1], pair[0].job, self._limits))]
        lately = [one for one in self._trail.since(self._now_s - AT_ONCE_S) if one.trigger != WARNING and one.nodes]
        nodes = {node for one in lately for node in one.nodes} | {node for *_, one in blamed for node in one.nodes}
        located = {one.job for one in lately} | {watch.job.name for watch, _, found in blamed if found.nodes}
        # A job that has just stalled without a known cause stands for one more bad node.
        others = [
            watch
            for watch in self._watches.values()
            if watch.silent_since_s is not None and steady_s - watch.silent_since_s < AT_ONCE_S
            if watch.job.name not in located and not watch.is_excused and not set(watch.job.nodes) & nodes
        ]
        for watch, trouble, found in blamed:
            job, diagnosis, is_stall = watch.job, trouble.diagnosis, trouble.kind == "stall"
            is_explained = trouble.kind != "unheard" and diagnosis.verdict not in ("healthy", "unknown")
            decision = Decision(
                job.name,
                job.attempt,
                job.queue,
                diagnosis.verdict if is_explained else trouble.kind,
                trouble.episode,
                "restart" if found.nodes else "alert",
                diagnosis.summary if is_explained else Message(f"guard_summary_{trouble.kind}"),
                found.reason,
                found.nodes,
                diagnosis.culprit_ranks if is_explained else [],
                diagnosis.finding.evidence if is_explained else [],
                diagnosis.price if is_explained else None,
            )
            watch.is_settled = watch.is_settled or is_stall
            is_new = self._settle(decision, job, len(nodes) + len(others))
            if is_new and self._ledger and self._apply and decision.action == "restart" and not decision.error:
                with self._going_on(str(self._ledger)):
                    book(self._ledger, job.name, diagnosis.finding, None)

    def _on_warnings(self, ledger: Path) -> None:
        drained_s: dict[str, float] = defaultdict(float)
        for entry in self._trail.since():
            for node in entry.nodes if entry.action != "alert" and entry.has_ended and not entry.has_failed else ():
                drained_s[node] = max(drained_s[node], entry.time_s)
        warned = []
        with self._going_on(str(ledger)):
            warned = warned_nodes(ledger, drained_s, self._now_s)
        for one in warned:
            there = [watch for watch in self._watches.values() if watch.job.node(one.node)]
            for watch in there:
                self._settle(moving.on_warning(one, watch), watch.job, one.at_once)
            if not there:
                self._settle(moving.on_warning(one, None), None, one.at_once)

    def _settle(self, decision: Decision, job: RunningJob | None, bad_at_once: int) -> bool:
        """Return whether it is news."""
        decision.time_s, decision.is_dry_run = round(self._now_s, 3), not self._apply
        if job and decision.action != "alert":
            earlier = [one for one in self._trail.of_job(job.name) if one.attempt == job.attempt and one.has_ended]
            if any(one.action == "restart" and not (one.has_failed or one.is_dry_run) for one in earlier):
                return False
            if reason := why_not(decision, job, bad_at_once, self._limits, self._trail):
                decision.only_alert(reason)
        if self._trail.has(decision):
            return False
        self._trail.decided(decision)
        if job and self._apply and decision.action != "alert":
            carry_out(decision, job, self._scheduler, self._trail)
            self._next_list_s = 0
        self._result.decisions.append(decision)
        return True
