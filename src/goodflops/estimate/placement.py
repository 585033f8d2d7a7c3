"""Which nodes each training workload of a pool runs on, and in which order its ranks had better lie."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy

from goodflops.estimate.pace import Pace
from goodflops.estimate.request import Request
from goodflops.estimate.topology import Topology
from goodflops.estimate.traffic import PHASES, Flows, rank_flows
from goodflops.spec.workloads import Training


@dataclass(frozen=True)
class Placed:
    name: str
    pace: Pace
    # Indices into the topology's nodes, in rank order.
    nodes: list[int]

    def by_leaf(self, topology: Topology) -> "Placed":
        """Keep each leaf's nodes together, the fullest first, so that a ring leaves each leaf once."""
        groups = topology.groups[self.nodes].tolist()
        sizes = Counter(groups)
        if sum(one != other for one, other in pairwise(groups)) < len(sizes):
            return self
        return replace(
            self, nodes=sorted(self.nodes, key=lambda node: (-sizes[topology.groups[node]], topology.groups[node]))
        )


def place(jobs: dict[str, tuple[Request[Training], Pace]], topology: Topology) -> list[Placed]:
    """Jobs that name no nodes take the first free ones."""
    numbers = {name: number for number, name in enumerate(topology.nodes)}
    owners: dict[str, str] = {}
    for name, (request, _) in jobs.items():
        for node in request.job.nodes.names if request.job.nodes else ():
            if node not in numbers:
                raise request.refusal("nodes", "node_not_in_pool", node=node, pool=request.pool)
            if owners.setdefault(node, name) != name:
                raise request.refusal("nodes", "node_in_two_jobs", node=node, other=owners[node])
    free, placed = [number for node, number in numbers.items() if node not in owners], []
    for name, (request, pace) in jobs.items():
        if request.job.nodes:
            nodes = [numbers[node] for node in request.job.nodes.names]
        else:
            count = math.ceil(pace.gpus / topology.gpus_per_node)
            if count > len(free):
                raise request.refusal("gpus", "no_room_for_job", count=count, free=len(free))
            nodes, free = free[:count], free[count:]
            request.remarks.assume("placed_in_order", name=name)
        placed.append(Placed(name, pace, nodes))
    return placed


def flows_of(jobs: list[Placed], topology: Topology) -> dict[str, Flows]:
    columns: dict[str, list[tuple[object, ...]]] = {phase: [] for phase in PHASES}
    per_node = topology.gpus_per_node
    for index, job in enumerate(jobs):
        ports = (numpy.array(job.nodes)[:, None] * per_node + numpy.arange(per_node)).ravel()
        task = job.pace.task
        for phase, senders, receivers in rank_flows(
            job.pace.choice.layout, task.hardware.domain, bool(task.model.experts)
        ):
            columns[phase].append((numpy.full(senders.size, index), ports[senders], ports[receivers]))
    return {phase: Flows(*map(numpy.concatenate, zip(*some, strict=True))) for phase, some in columns.items() if some}
