"""What is handed to a place's scheduler, with the credentials that its commands already have."""

import json
import math
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from goodflops.connectors import slurm_jobs
from goodflops.connectors.kubernetes_kubectl import Kubectl
from goodflops.placing.catalogue import Venue, venues_of
from goodflops.placing.result import Option
from goodflops.spec.chips import kubernetes_resource
from goodflops.spec.cluster import Cluster
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.places import Submit, Task

# The time limit over the expected time.
_LIMIT_FACTOR, _LIMIT_EXTRA_S = 1.5, 600
_AT_ONCE_S = 60


@dataclass(frozen=True)
class Submission:
    shown: str
    # Returns the job's id.
    make: Callable[[], str]


def _destination(venue: Venue) -> tuple[str | None, ...] | None:
    """What decides a job's nodes. A Slurm account does not."""
    if (target := venue.terms.submit) is None:
        return None
    kind, _, name = target.scheduler.partition(":")
    more = () if kind == "slurm" else (target.account, kubernetes_resource(venue.chip_id))
    return kind, name, target.queue, *more


def submission(task: Task, folder: Path, venue: Venue, option: Option, cluster: Cluster, now_s: float) -> Submission:
    """Raises an error for what is missing. `folder` is the job file's."""
    if (target := venue.terms.submit) is None:
        raise GoodflopsError("place_without_scheduler", place=venue.name)
    if twins := [
        name
        for name, other in venues_of(cluster).items()
        if _destination(other) == _destination(venue)
        and name != venue.name
        and not (venue.terms.pool and other.terms.pool == venue.terms.pool)
    ]:
        raise GoodflopsError("place_not_pinned", place=venue.name, others=twins)
    limit_s = (
        3600 * sum(option.hours[key] for key in ("work", "checkpoints", "rework")) * _LIMIT_FACTOR + _LIMIT_EXTRA_S
    )
    wait_s = max(math.ceil(option.release_s - now_s), 0)
    if target.scheduler.startswith("slurm"):
        return _for_slurm(task, folder, target, option, cluster.scheduler.gpu_resources[0], limit_s, wait_s)
    if wait_s > _AT_ONCE_S:
        raise GoodflopsError("kubernetes_cannot_wait", place=venue.name, time=wait_s)
    return _for_kubernetes(task, target, option, limit_s)


def _for_slurm(
    task: Task, folder: Path, target: Submit, option: Option, resource: str, limit_s: float, wait_s: int
) -> Submission:
    if not (task.script or task.command):
        raise GoodflopsError("task_lacks", keys="script / command")
    if task.script and not (folder / task.script).is_file():
        raise GoodflopsError("script_missing", str(folder / task.script))
    flags = {
        "job-name": task.name,
        "clusters": target.scheduler.partition(":")[2],
        "partition": target.queue,
        "account": target.account,
        "nodes": option.nodes,
        "gres": f"{resource.removeprefix('gres/')}:{option.gpus // option.nodes}",
        "time": math.ceil(limit_s / 60),
        "begin": wait_s and f"now+{wait_s}",
        "wrap": task.command,
    }
    arguments = [f"--{flag}={value}" for flag, value in flags.items() if value]
    arguments += [str((folder / task.script).absolute())] if task.script else []
    return Submission(shlex.join(["sbatch", *arguments]), partial(slurm_jobs.submit, arguments))


def _for_kubernetes(task: Task, target: Submit, option: Option, limit_s: float) -> Submission:
    if not (task.image and task.command):
        raise GoodflopsError("task_lacks", keys="image, command")
    name = re.sub(r"[^a-z0-9]+", "-", task.name.lower())[:48].strip("-")
    name = name if name[:1].isalpha() else f"job-{name}".strip("-")
    settings = {"GOODFLOPS_JOB": name, "MASTER_ADDR": f"{name}-0.{name}", "NNODES": str(option.nodes)}
    container = {
        "name": "job",
        "image": task.image,
        "command": ["sh", "-c", task.command],
        "env": [{"name": key, "value": value} for key, value in settings.items()],
        "resources": {"limits": {kubernetes_resource(option.chip): option.gpus // option.nodes}},
    }
    spec = {
        "completionMode": "Indexed",
        "completions": option.nodes,
        "parallelism": option.nodes,
        "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
        "template": {
            "spec": {
                "restartPolicy": "Never",
                "subdomain": name,
                "activeDeadlineSeconds": math.ceil(limit_s),
                "containers": [container],
            }
        },
    }
    labels = {"kueue.x-k8s.io/queue-name": target.queue} if target.queue else {}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels}, "spec": spec}
    context, where = target.scheduler.partition(":")[2], [f"--namespace={target.account}"] * bool(target.account)

    def create(thing: dict[str, Any]) -> Any:
        return json.loads(
            Kubectl(context or None).run("create", *where, "--filename=-", "--output=json", given=json.dumps(thing))
        )

    def make() -> str:
        made = create(job)["metadata"]
        # Gives the pods their names, and goes when the Job does.
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": made["uid"]}
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": name}}
        create(
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": name, "ownerReferences": [owner]},
                "spec": service,
            }
        )
        return f"{made['namespace']}/{name}"

    command = shlex.join(["kubectl", *[f"--context={context}"] * bool(context), "create", *where, "--filename=-"])
    return Submission(f"echo {shlex.quote(json.dumps(job, ensure_ascii=False))} | {command}", make)
