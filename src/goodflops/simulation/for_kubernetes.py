"""The rules as manifests for Kueue and for Volcano. An account is a namespace."""

import io
import re
from typing import Any

from ruamel.yaml import YAML

from goodflops.model.rounding import apportion
from goodflops.spec.chips import kubernetes_resource
from goodflops.spec.cluster import Cluster
from goodflops.spec.messages import Message
from goodflops.spec.simulation import Quota

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_KUEUE, _POOL_LABEL, _SHARED = "kueue.x-k8s.io/v1beta2", "goodflops/pool", "goodflops-shared"
# Kueue admits nothing that asks for a resource without a quota.
_UNLIMITED = {"cpu": "1M", "memory": "1Ei"}
Files = tuple[dict[str, str], list[Message]]


def _object(version: str, kind: str, name: str, namespace: str | None = None, **body: object) -> dict[str, Any]:
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        **body,
    }


def _yaml(objects: list[dict[str, Any]]) -> str:
    writer, text = YAML(), io.StringIO()
    # Kubernetes reads YAML 1.1, where a bare `on` or `no` is no name.
    writer.version = (1, 1)
    writer.dump_all(objects, text)
    return text.getvalue().replace("%YAML 1.1\n", "").replace("...\n", "")


def _usable(names: list[str], gaps: list[Message]) -> list[str]:
    if others := [name for name in names if not _NAME.fullmatch(name)]:
        gaps.append(Message("gap_names", names=others))
    return [name for name in names if name not in others]


def _common_gaps(cluster: Cluster, policy: str) -> list[Message]:
    rules, gaps = cluster.simulation, [Message("gap_no_backfill")] * (policy in ("easy", "slurm"))
    gaps += [Message("gap_fair_share")] * (policy == "slurm")
    gaps += [Message("gap_class_by_label")] * bool(rules.classes)
    gaps += [Message("gap_pools_by_selector")] * any(one.pools for one in rules.classes.values())
    gaps += [Message("gap_preemptible")] * any(not one.preemptible for one in rules.classes.values())
    gaps += [Message("gap_placement")] * (rules.placement != "spread")
    if len(cluster.pools) > 1 and any(quota.gpus for quota in rules.quotas.values()):
        gaps.append(Message("gap_quota_by_pool"))
    return gaps


def _borrow_gpus(quota: Quota, policy: str) -> int | None:
    return 0 if quota.borrow_gpus is None and policy != "kueue" else quota.borrow_gpus


def _split(gpus: int, sizes: dict[str, int]) -> dict[str, int]:
    return {
        name: int(part)
        for name, part in apportion(gpus, {name: float(size) for name, size in sizes.items()}, 0).items()
    }


def kueue_files(cluster: Cluster, policy: str) -> Files:
    rules, gaps = cluster.simulation, _common_gaps(cluster, policy)
    flavors = {
        name: name if _NAME.fullmatch(name) else f"pool-{number}" for number, name in enumerate(cluster.pools, 1)
    }
    sizes = {name: pool.final_gpus for name, pool in cluster.pools.items()}
    resources = {name: kubernetes_resource(pool.gpu) for name, pool in cluster.pools.items()}
    covered = list(dict.fromkeys(resources.values()))
    quotas = {
        name: rules.quotas[name]
        for name in _usable([name for name, one in rules.quotas.items() if one.gpus is not None], gaps)
    }
    # Limits may add up to more than there is; Kueue's quotas may not.
    scale = min(1, sum(sizes.values()) / max(sum(quota.gpus or 0 for quota in quotas.values()), 1))
    gaps += [Message("gap_quotas_scaled", share=scale)] * (scale < 1)

    def queue(name: str, selector: dict[str, Any], limits: dict[str, dict[str, int]]) -> dict[str, Any]:
        offers = [
            {
                "name": flavors[pool],
                "resources": [{"name": key, "nominalQuota": most} for key, most in _UNLIMITED.items()]
                + [
                    {"name": key}
                    | (
                        {limit: by_pool[pool] for limit, by_pool in limits.items()}
                        if key == resources[pool]
                        else {"nominalQuota": 0}
                    )
                    for key in covered
                ],
            }
            for pool in sizes
        ]
        spec = {
            "cohortName": "goodflops",
            "namespaceSelector": selector,
            "queueingStrategy": "StrictFIFO" if policy == "fifo" else "BestEffortFIFO",
            "preemption": {
                "withinClusterQueue": "LowerPriority" if rules.preemption else "Never",
                "reclaimWithinCohort": "Any" if policy == "kueue" and rules.reclaim and name != _SHARED else "Never",
            },
            "resourceGroups": [{"coveredResources": [*_UNLIMITED, *covered], "flavors": offers}],
        }
        return _object(_KUEUE, "ClusterQueue", name, spec=spec)

    objects = [
        _object(
            _KUEUE, "ResourceFlavor", flavor, spec={"nodeLabels": {_POOL_LABEL: flavor}} if len(flavors) > 1 else {}
        )
        for flavor in flavors.values()
    ]
    left = dict(sizes)
    for name, quota in quotas.items():
        gpus, borrow_gpus = int((quota.gpus or 0) * scale), _borrow_gpus(quota, policy)
        limits = {"nominalQuota": (nominal := _split(gpus, left if any(left.values()) else sizes))}
        left = {pool: left[pool] - nominal[pool] for pool in left}
        if borrow_gpus is not None:
            limits["borrowingLimit"] = _split(borrow_gpus + (quota.gpus or 0) - gpus, sizes)
        if quota.lend_gpus is not None and gpus:
            limits["lendingLimit"] = _split(min(quota.lend_gpus, gpus), nominal)
        objects.append(queue(name, {"matchLabels": {"kubernetes.io/metadata.name": name}}, limits))
        objects.append(_object(_KUEUE, "LocalQueue", "default", name, spec={"clusterQueue": name}))
    others = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": list(quotas)}]}
    objects.append(queue(_SHARED, others if quotas else {}, {"nominalQuota": left}))
    objects += [
        _object(_KUEUE, "WorkloadPriorityClass", name, value=rules.classes[name].priority)
        for name in _usable(list(rules.classes), gaps)
    ]
    gaps.append(Message("gap_local_queues", name=_SHARED))
    gaps += [Message("gap_node_labels", label=_POOL_LABEL)] * (len(flavors) > 1)
    return {"kueue.yaml": _yaml(objects)}, gaps


def volcano_files(cluster: Cluster, policy: str) -> Files:
    rules, gaps = cluster.simulation, [*_common_gaps(cluster, policy), Message("gap_volcano_actions")]
    sizes: dict[str, int] = {}
    for pool in cluster.pools.values():
        sizes[kubernetes_resource(pool.gpu)] = sizes.get(kubernetes_resource(pool.gpu), 0) + pool.final_gpus
    objects = []
    for name in _usable(list(rules.quotas), gaps):
        quota = rules.quotas[name]
        spec: dict[str, Any] = {"weight": min(quota.shares, 65535), "reclaimable": policy == "kueue" and rules.reclaim}
        if quota.gpus is not None:
            spec["deserved"] = _split(quota.gpus, sizes)
            if (borrow_gpus := _borrow_gpus(quota, policy)) is not None:
                spec["capability"] = {
                    key: gpus + more
                    for (key, gpus), more in zip(
                        spec["deserved"].items(), _split(borrow_gpus, sizes).values(), strict=True
                    )
                }
            if quota.lend_gpus is not None and quota.gpus:
                spec["guarantee"] = {"resource": _split(quota.gpus - quota.lend_gpus, spec["deserved"])}
        objects.append(_object("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec))
    for name in _usable(list(rules.classes), gaps):
        preempts = "PreemptLowerPriority" if rules.preemption else "Never"
        objects.append(
            _object(
                "scheduling.k8s.io/v1",
                "PriorityClass",
                name,
                value=rules.classes[name].priority,
                preemptionPolicy=preempts,
            )
        )
    return {"volcano.yaml": _yaml(objects) if objects else ""}, gaps
