"""Kubernetes: cordon, then evict."""

import hashlib
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from goodflops.connectors import injob_folder, kubernetes_pods
from goodflops.connectors.kubernetes_kubectl import Kubectl, KubectlFailed
from goodflops.connectors.kubernetes_pods import RunningPod
from goodflops.guarding.jobs import Change, RunningJob
from goodflops.injob.place import folder_name
from goodflops.spec.cluster import Cluster
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.messages import Message

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_BATCH_JOB = "batch/v1/Job"
_ALWAYS_REPLACE = ("apps/v1/StatefulSet", "apps/v1/ReplicaSet")
_EVICTIONS_AT_ONCE = 16


def _attempt(pods: list[RunningPod]) -> str:
    return hashlib.sha256(str(sorted((pod.uid, pod.container_restarts) for pod in pods)).encode()).hexdigest()[:12]


class OnKubernetes:
    name = "kubernetes"

    def __init__(self, context: str | None, cluster: Cluster) -> None:
        if not cluster.guard.folder:
            raise GoodflopsError("guard_needs_folder")
        self._kubectl, self._cluster, self._root = Kubectl(context), cluster, Path(cluster.guard.folder)
        self._pods: dict[str, list[RunningPod]] = {}
        self._reasons: dict[tuple[str, str], Message | None] = {}

    def _jobs_in(self, namespace: str) -> dict[str, list[RunningPod]]:
        jobs = defaultdict(list)
        for pod in kubernetes_pods.running_pods(self._kubectl, namespace, self._cluster.scheduler):
            jobs[f"{namespace}/{pod.job}"].append(pod)
        return jobs

    def running(self) -> list[RunningJob]:
        names = {*self._cluster.guard.queues, *(folder.name for folder in self._root.glob("*/"))}
        self._pods = {
            name: pods
            for namespace in sorted(filter(_NAMESPACE.fullmatch, names))
            for name, pods in self._jobs_in(namespace).items()
        }
        jobs = [job for name, pods in self._pods.items() if (job := self._job(name, pods)).run or job.gpus]
        self._reasons = {(job.name, job.attempt): job.why_no_restart for job in jobs if job.run}
        return jobs

    def _job(self, name: str, pods: list[RunningPod]) -> RunningJob:
        run = injob_folder.newest_run([self._root / pods[0].namespace / folder_name(pods[0].job)])
        key = name, _attempt(pods)
        if run and key not in self._reasons:
            self._reasons[key] = self._why_no_restart(pods)
        return RunningJob(
            name=name,
            attempt=key[1],
            queue=pods[0].namespace,
            node_of={host: pod.node for pod in pods for host in (pod.node, pod.hostname)},
            gpus=sum(pod.gpus for pod in pods) or None,
            earliest_s=min(pod.started_s for pod in pods),
            why_no_restart=self._reasons.get(key),
            run=run,
        )

    def _why_no_restart(self, pods: list[RunningPod]) -> Message | None:
        by_owner = defaultdict(list)
        for pod in pods:
            if pod.owner is None or pod.can_restart is False:
                return Message("guard_bare_pod" if pod.owner is None else "guard_pod_opted_out", pod=pod.name)
            if not pod.can_restart and pod.owner[0] not in _ALWAYS_REPLACE:
                by_owner[pod.owner].append(pod)
        for (kind, name), own in by_owner.items():
            if kind != _BATCH_JOB:
                return Message("guard_unknown_controller", kind=kind, annotation=kubernetes_pods.CAN_RESTART)
            try:
                if not kubernetes_pods.job_survives(self._kubectl, name, own):
                    return Message("guard_job_would_fail", name=name, count=len(own))
            except KubectlFailed as error:
                return error.message
        return None

    def confirm(self, job: RunningJob) -> bool:
        pods = self._jobs_in(job.queue).get(job.name)
        if not pods or _attempt(pods) != job.attempt:
            return False
        if reason := self._why_no_restart(pods):
            raise GoodflopsError("guard_cannot_restart", reason=reason)
        self._pods[job.name] = pods
        self._evict(pods, is_trial=True)
        return True

    def _evict(self, pods: list[RunningPod], is_trial: bool) -> None:
        def evict(pod: RunningPod) -> None:
            try:
                kubernetes_pods.evict(self._kubectl, pod, is_trial)
            except KubectlFailed as error:
                # Its controller may be quicker.
                if error.code not in ("k8s_not_served", "k8s_conflict"):
                    raise

        with ThreadPoolExecutor(_EVICTIONS_AT_ONCE) as threads:
            for eviction in [threads.submit(evict, pod) for pod in pods]:
                eviction.result()

    def isolation(self, node: str, reason: str) -> list[Change]:
        if kubernetes_pods.is_cordoned(self._kubectl, node):
            return []
        return [Change("cordon", node, partial(kubernetes_pods.cordon, self._kubectl, node, reason))]

    def restart(self, job: RunningJob) -> list[Change]:
        """All of its pods: the ranks that wait would never meet a new one."""
        return [Change("evict", job.name, partial(self._evict, self._pods[job.name], is_trial=False))]
