"""How many replicas of which size serve a load, within its latency limits."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from goodflops.estimate.hardware import GIB, Hardware
from goodflops.estimate.serving import MOST_SEQUENCES, Replica, Service
from goodflops.estimate.setting import Remarks
from goodflops.spec.architecture import Architecture
from goodflops.spec.constants import InferenceConstants
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.workloads import Inference

_MOST_REPLICA_GPUS = 256
# Random arrivals need room in the cache for a busy moment: this many standard deviations.
_HEADROOM_DEVIATIONS = 2


class Deployment(NamedTuple):
    replica: Replica
    replicas: int
    service: Service
    # Those that have a request, which with few clients are not all.
    busy_replicas: int

    @property
    def gpus(self) -> int:
        return self.replica.gpus * self.replicas

    @property
    def requests_per_s(self) -> float:
        return self.service.requests_per_s * self.busy_replicas


def one_gpu_replica(
    job: Inference, model: Architecture, hardware: Hardware, constants: InferenceConstants, remarks: Remarks
) -> Replica:
    precision = remarks.given_or(job, "precision", "bf16")
    kv_precision = remarks.given_or(job, "kv_precision", "fp8" if precision in ("fp8", "fp4") else "bf16")
    return Replica(model, hardware, constants, 1, job.input_len, job.output_len, precision, kv_precision)


def ways(one: Replica, gpus: int) -> Iterator[Replica]:
    yield replace(one, gpus=gpus)
    if gpus > 1 and one.model.experts and not one.model.experts % gpus:
        yield replace(one, gpus=gpus, has_dp_attention=True)


def serve(replica: Replica, mode: str, replicas: int, concurrency: int | None) -> tuple[Service, int]:
    """Return what one replica gives, and how many have work."""
    busy = min(replicas, concurrency or replicas)
    each = concurrency / busy if concurrency else None
    if each is None or mode == "saturated":
        return replica.saturated(each), busy
    return (replica.fixed_batch(math.ceil(each)) if mode == "fixed_batch" else replica.closed_loop(each)), busy


def _can_split(replica: Replica) -> bool:
    model, gpus = replica.model, replica.gpus
    return replica.has_dp_attention or not (model.heads % gpus or (model.kv_heads % gpus and gpus % model.kv_heads))


def candidates(one: Replica, job: Inference) -> list[Replica]:
    """Return the replicas that hold the weights and a request, and that the job allows."""
    every = [way for size in range(1, _MOST_REPLICA_GPUS + 1) for way in ways(one, size) if _can_split(way)]
    fitting = [way for way in every if way.most_requests]
    domain, per_node = one.hardware.domain, one.hardware.gpus_per_node
    usual = [way for way in fitting if not (per_node % way.gpus and way.gpus & (way.gpus - 1))] or fitting
    # TP leaves its domain only where nothing smaller holds the model.
    reach = max(domain, min((way.gpus for way in usual), default=0))
    usual = [way for way in usual if way.gpus <= reach or way.has_dp_attention]
    allowed = [way for way in fitting if way.gpus == job.tp] if job.tp else usual
    if found := [way for way in allowed if way.gpus <= (job.gpus or way.gpus)]:
        return found
    if not fitting:
        raise GoodflopsError("request_never_fits", gib=replace(one, gpus=_MOST_REPLICA_GPUS).request_bytes / GIB)
    asked = min(job.tp or job.gpus or 1, job.gpus or math.inf)
    nearest = min(usual, key=lambda way: abs(math.log(way.gpus / asked))).gpus
    remedy = ", ".join([f"tp={nearest}"] * bool(job.tp) + [f"gpus={nearest}"] * (nearest > (job.gpus or nearest)))
    tried = replace(one, gpus=int(asked))
    if job.tp and job.gpus and job.tp > job.gpus:
        raise GoodflopsError("tp_above_gpus", tp=job.tp, gpus=job.gpus, values=remedy)
    if job.tp and not any(way.gpus == job.tp for way in every):
        raise GoodflopsError("tp_cannot_serve", tp=job.tp, heads=one.model.heads, values=remedy)
    raise GoodflopsError(
        "weights_do_not_fit",
        gpus=tried.gpus,
        gib=tried.weight_bytes / GIB,
        cache=tried.request_bytes / GIB,
        room=(tried.kv_bytes + tried.weight_bytes) / GIB,
        values=remedy,
    )


def meets_limits(service: Service, job: Inference) -> bool:
    is_prompt = job.most_ttft_ms is None or (service.ttft_s is not None and service.ttft_s * 1000 <= job.most_ttft_ms)
    return is_prompt and service.tpot_s * 1000 <= (job.most_tpot_ms or math.inf)


def _largest(holds: Callable[[float], bool], most: float) -> float:
    """Return the largest value up to `most` for which something holds that only ever stops holding."""
    low, high = 0.0, most
    for _ in range(0 if holds(most) else 50):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return most if high == most and holds(most) else low


def _most_mean_batch(replica: Replica) -> float:
    room = min(replica.most_requests, MOST_SEQUENCES)
    return _largest(lambda batch: batch + _HEADROOM_DEVIATIONS * math.sqrt(batch) <= room, room)


def at_rate(replica: Replica, requests_per_s: float) -> Service | None:
    """Return what random arrivals get from one replica, or None if it cannot keep up."""
    most = _most_mean_batch(replica)
    if replica.open_loop(most).requests_per_s < requests_per_s * (1 - 1e-9):
        return None
    return replica.open_loop(_largest(lambda batch: replica.open_loop(batch).requests_per_s <= requests_per_s, most))


def at_limits(replica: Replica, job: Inference, mode: str) -> Service | None:
    """Return the most that one replica serves within the job's limits, or None if one request alone is too slow."""
    if mode == "open_loop":
        batch = _largest(lambda batch: meets_limits(replica.open_loop(batch), job), _most_mean_batch(replica))
        return replica.open_loop(batch) if batch > 1e-6 else None

    def of(count: float) -> Service:
        return serve(replica, mode, 1, max(1, int(count)))[0]

    count = _largest(lambda count: meets_limits(of(count), job), replica.saturated().batch)
    return of(count) if meets_limits(of(count), job) else None


def deploy(replica: Replica, job: Inference, mode: str) -> Deployment | None:
    """Return the job on its GPUs, or else on the fewest that serve it. None if these replicas cannot."""
    given = job.gpus // replica.gpus if job.gpus else None
    if given and job.concurrency:
        return Deployment(replica, given, *serve(replica, mode, given, job.concurrency))
    if given and job.requests_per_s:
        service = at_rate(replica, job.requests_per_s / given)
        return Deployment(replica, given, service, given) if service else None
    if (most := at_limits(replica, job, mode)) is None:
        return None
    if job.requests_per_s:
        count = math.ceil(job.requests_per_s / most.requests_per_s - 1e-9)
        return Deployment(replica, count, at_rate(replica, job.requests_per_s / count) or most, count)
    if job.concurrency:
        count = math.ceil(job.concurrency / most.batch)
        return Deployment(replica, count, *serve(replica, mode, count, job.concurrency))
    days = job.deadline_days
    count = given or (math.ceil(job.requests / (most.requests_per_s * days * 86400)) if job.requests and days else 1)
    return Deployment(replica, count, most, count)
