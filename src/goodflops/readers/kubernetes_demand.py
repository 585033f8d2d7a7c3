"""The GPUs that a whole pod holds, or would hold."""

from collections import defaultdict
from collections.abc import Mapping

from goodflops.readers.kubernetes_gpus import gpus_by_resource, has_unknown_share, type_of
from goodflops.readers.kubernetes_objects import Demand, Node
from goodflops.spec.cluster import Scheduler


class DemandCounter:
    """Counts against one set of nodes, and remembers, since most pods are alike."""

    def __init__(self, nodes: Mapping[str, Node], scheduler: Scheduler) -> None:
        self._nodes = nodes
        self._scheduler = scheduler
        self._counted: dict[tuple[Demand, str], tuple[float, str | None]] = {}

    def gpus(self, demand: Demand, node: str = "") -> tuple[float, str | None]:
        if (demand, node) not in self._counted:
            counts = {self._on_node(demand, labels) for labels in self._candidates(demand, node)}
            types = {gpu_type for _, gpu_type in counts}
            self._counted[demand, node] = max(gpus for gpus, _ in counts), types.pop() if len(types) == 1 else None
        return self._counted[demand, node]

    def is_doubtful(self, demand: Demand, node: str) -> bool:
        labels = self._nodes[node].labels if node in self._nodes else {}
        return any(has_unknown_share(dict(container.requests), labels) for container in demand.containers)

    def _candidates(self, demand: Demand, node: str) -> list[dict[str, str]]:
        """Return the labels of its node, or else of those that could take it."""
        if node:
            return [self._nodes[node].labels if node in self._nodes else dict(demand.selector)]
        asked = {name for container in demand.containers for name, _ in container.requests}
        return [
            one.labels
            for one in self._nodes.values()
            if any(one.capacity.get(name) for name in asked) and one.labels.items() >= set(demand.selector)
        ] or [dict(demand.selector)]

    def _on_node(self, demand: Demand, labels: dict[str, str]) -> tuple[float, str | None]:
        # Init containers run one by one, beside the sidecars listed before them.
        lasting: dict[str, float] = defaultdict(float)
        peak: dict[str, float] = defaultdict(float)
        for role, requests in demand.containers:
            for name, gpus in gpus_by_resource(dict(requests), labels, self._scheduler).items():
                peak[name] = max(peak[name], lasting[name] + gpus)
                lasting[name] += gpus * (role != "init")
        return sum(peak.values(), 0.0), type_of(peak, labels)
