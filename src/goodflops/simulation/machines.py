"""The cluster file's pools as the engine's, with the nodes that come and go."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from goodflops.model import fleet
from goodflops.simulation.engine import Engine
from goodflops.simulation.faults import Fault
from goodflops.simulation.nodes import NodePool
from goodflops.simulation.records import ABSENT
from goodflops.simulation.serving import replica_range
from goodflops.simulation.withholding import Withholding, busy_nodes_by_minute
from goodflops.simulation.workload import Workload
from goodflops.spec.cluster import Cluster
from goodflops.spec.errors import GoodflopsError

_USUAL_LEAF_NODES = 32
Node = tuple[NodePool, int]


@dataclass
class Machines:
    pools: list[NodePool] = field(default_factory=list)
    # The nodes that are not there all along: from when, and until when.
    stays: list[tuple[Node, float, float]] = field(default_factory=list)
    allowed: dict[str, list[int] | None] = field(default_factory=dict)
    replayed: list[Fault] = field(default_factory=list)
    unknown_nodes: list[str] = field(default_factory=list)


def leaves_of(cluster: Cluster, pool: str, names: list[str]) -> list[int]:
    network = cluster.pools[pool].network or cluster.network
    named = {node: number for number, nodes in enumerate(network.leaves.values()) for node in nodes.names}
    usual = _USUAL_LEAF_NODES if network.has_rails else max(1, _USUAL_LEAF_NODES // cluster.pools[pool].gpus_per_node)
    size = network.nodes_per_leaf or usual
    return [named.get(name, len(network.leaves) + place // size) for place, name in enumerate(names)]


def machines_of(cluster: Cluster, workload: Workload) -> Machines:
    """Raises an error for rules that the pools cannot meet."""
    machines, rules, clock = Machines(), cluster.simulation, workload.clock
    batches = fleet.batch_capacities(cluster, clock.zone, clock.is_dated)
    for name, spec in cluster.pools.items():
        names: list[str] = []
        stays = []
        for batch, held in batches:
            if held.pool == name and held.end_s > workload.start_s:
                numbers = range(len(names), len(names) + batch.nodes.count)
                names += batch.nodes.names or [f"{name}-{number + 1:04}" for number in numbers]
                stays += [
                    (node, held.start_s, held.end_s)
                    for node in numbers
                    if held.start_s > workload.start_s or held.end_s < math.inf
                ]
        if names:
            leaves = leaves_of(cluster, name, names)
            pool = NodePool(
                len(machines.pools), name, names, spec.gpus_per_node, spec.relative_speed, leaves, rules.placement
            )
            machines.pools.append(pool)
            machines.stays += [((pool, node), from_s, to_s) for node, from_s, to_s in stays]
    sizes = {pool.name: len(pool.names) for pool in machines.pools}
    for pool in machines.pools:
        allowed = machines.allowed[pool.name] = busy_nodes_by_minute(cluster, pool.name, sizes)
        if (spares := rules.spare_nodes.get(pool.name, 0)) >= len(pool.names):
            raise cluster.placed(
                GoodflopsError("only_spares", count=len(pool.names)), "simulation", "spare_nodes", pool.name
            )
        pool.lasting_gpus = pool.node_gpus * min(max(allowed or [len(pool.names)]), len(pool.names) - spares)
        _set_services_aside(cluster, pool)
    promised, gpus = (
        sum(quota.gpus or 0 for quota in rules.quotas.values()),
        sum(pool.free_gpus for pool in machines.pools),
    )
    unlent = sum((quota.gpus or 0) - quota.lend_gpus for quota in rules.quotas.values() if quota.lend_gpus is not None)
    # As mere limits, quotas may well add up to more than there is.
    if (promised := promised if (rules.policy or workload.usual_policy) == "kueue" else unlent) > gpus:
        raise cluster.placed(
            GoodflopsError("quotas_above_capacity", promised=promised, gpus=gpus), "simulation", "quotas"
        )
    if rules.faults.replay:
        _match_events(cluster, machines, workload)
    return machines


def _set_services_aside(cluster: Cluster, pool: NodePool) -> None:
    room_gpus = pool.lasting_gpus
    for name, service in cluster.simulation.services.items():
        if service.pool in (None, pool.name):
            least, most = (replicas * service.replica_gpus for replicas in replica_range(service))
            if most > room_gpus:
                error = GoodflopsError("service_too_large", needed=most, gpus=room_gpus, pool=pool.name)
                raise cluster.placed(error, "simulation", "services", name)
            room_gpus, pool.lasting_gpus = room_gpus - most, pool.lasting_gpus - least


def _match_events(cluster: Cluster, machines: Machines, workload: Workload) -> None:
    """Where the only pool's nodes have no names, each name in the events stands for one of them."""
    nodes: dict[str, list[Node]] = defaultdict(list)
    for pool in machines.pools:
        for node, name in enumerate(pool.names):
            nodes[name].append((pool, node))
    named = list(dict.fromkeys(event.node for event in workload.node_events))
    is_unnamed = len(machines.pools) == 1 and not cluster.pools[machines.pools[0].name].nodes.names
    if is_unnamed and len(named) <= len(nodes) and nodes.keys().isdisjoint(named):
        nodes = dict(zip(named, nodes.values(), strict=False))
    machines.unknown_nodes = [name for name in named if name not in nodes and is_unnamed]
    for name, start_s, end_s, cause in workload.node_events:
        if name in nodes and end_s > workload.start_s:
            machines.replayed.append(Fault(start_s, cause, nodes[name], end_s - start_s))
            machines.stays += [(node, math.inf, start_s) for node in nodes[name] if end_s == math.inf]


def keep_machines(engine: Engine, machines: Machines, cluster: Cluster, workload: Workload) -> None:
    """Have nodes join and leave on their dates, and keep spares and capped nodes empty."""
    gone: set[Node] = set()

    def lose(node: Node) -> None:
        pool = node[0]
        gone.add(node)
        left = len(pool.names) - sum(one[0] is pool for one in gone)
        pool.lasting_gpus = min(pool.lasting_gpus, left * pool.node_gpus)
        for place in reversed(range(len(engine.queue))):
            if constraint := engine.why_never(engine.queue[place]):
                engine.give_up(engine.queue.pop(place), constraint)

    def remove(node: Node) -> None:
        pool, number = node
        pool.close(number, ABSENT)
        for run in pool.runs[number]:
            if run.job.run is run:
                engine.evict(run, "requeued")

    write_s = cluster.reliability.checkpoint_write_minutes * 60
    for node, from_s, to_s in machines.stays:
        if engine.now_s < from_s < math.inf:
            node[0].close(node[1], ABSENT)
            engine.at(from_s, lambda node: node[0].reopen(node[1], ABSENT), node)
        if to_s < math.inf:
            engine.at(max(to_s, engine.now_s), lose, node)
            if from_s < math.inf:
                engine.at(max(to_s - write_s, engine.now_s), remove, node)
    for pool in machines.pools:
        spares, allowed = cluster.simulation.spare_nodes.get(pool.name, 0), machines.allowed[pool.name]
        if spares or allowed:
            Withholding(engine, pool, spares, allowed, fleet.zone_of(cluster, pool.name, workload.clock.zone), write_s)
