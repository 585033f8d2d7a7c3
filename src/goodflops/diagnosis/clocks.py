"""Which calls make their members wait, and how far apart the ranks' clocks are.

A clock that runs ahead looks just like a rank that is always late. Members leave a blocking call together, so the
call that follows it most closely shows the clocks alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from goodflops.diagnosis.job import Group, Job
from goodflops.diagnosis.rhythm import Rhythm
from goodflops.spec.collectives import Floats, Integers

_LEAST_CALLS = 4
_NO_NOISE_S = 2e-6
# A stretch this short holds too little work to hide a straggler in.
_SHORT_SHARE_OF_STEP = 0.05
_CLEARLY_LESS_NOISE = 0.87


@dataclass(frozen=True)
class Passage:
    """From a recurring call in one group to the call that follows it."""

    group: int
    pair: int
    ranks: Integers
    is_blocking: bool
    # For the member that came last: the transfer, and its work until the next call.
    length_s: float
    offsets_s: Floats


@dataclass(frozen=True)
class Clocks:
    # By rank: what to take off its times.
    offsets_s: Floats
    blocking: dict[int, set[int]]
    shortest_passage_s: float | None
    # True where work lies between all calls, so that a constant straggler could pass for a clock.
    is_doubtful: bool


def pairs_of(tokens: Integers) -> Integers:
    """One number for each call and the one after it."""
    return np.asarray(tokens[:-1] * 1_000_003 + tokens[1:] * 7919, np.int64)


def _lateness_s(times_s: Floats) -> Floats:
    """How much later than usual each member is, which no clock affects."""
    late_s = times_s - times_s.mean(0)
    return np.asarray(late_s - np.median(late_s, 1, keepdims=True))


def _is_blocking(arrived_s: Floats, next_s: Floats) -> bool:
    """A member that is late for an asynchronous call is as late for the next; a blocking call forgets it."""
    before_s, after_s = _lateness_s(arrived_s), _lateness_s(next_s)
    if np.abs(before_s).mean() < _NO_NOISE_S:
        return bool(np.ptp(np.median(next_s - arrived_s, 1)) > 10 * _NO_NOISE_S)
    return bool(np.abs(after_s).mean() < np.abs(after_s - before_s).mean())


def _noise_s(arrived_s: Floats, next_s: Floats, offsets_s: Floats) -> float:
    own_s = next_s - offsets_s[:, None] - (arrived_s - offsets_s[:, None]).max(0)
    if np.median(own_s, 1).min() < 0:
        return np.inf
    return float(np.abs(own_s - np.median(own_s, 1, keepdims=True)).mean())


def _passages(job: Job, rhythm: Rhythm, group: Group, pairs: dict[int, Integers]) -> Iterator[Passage]:
    callers = [(rank, places) for rank, places in job.callers(group) if rank.number in pairs]
    if len(callers) < 2:
        return
    columns = []
    for rank, places in callers:
        paced = rhythm.places(rank)
        at = np.searchsorted(paced, places)
        columns.append((rank, paced, at[at < len(paced) - 1]))
    seqs = [rank.calls["seq"][paced[at]] for rank, paced, at in columns]
    held, counts = np.unique(np.concatenate(seqs), return_counts=True)
    common = held[counts == len(callers)]
    if len(common) < _LEAST_CALLS:
        return
    arrived_s, next_s = np.empty((2, len(callers), len(common)))
    classes = np.empty(arrived_s.shape, np.int64)
    for row, (rank, paced, at) in enumerate(columns):
        at = at[np.searchsorted(seqs[row], common)]
        arrived_s[row], next_s[row] = rank.calls["created_s"][paced[[at, at + 1]]]
        classes[row] = pairs[rank.number][at]
    numbers = np.array([rank.number for rank, _ in callers])
    for pair, count in zip(*np.unique(classes, return_counts=True), strict=True):
        if count < 2 * _LEAST_CALLS:
            continue
        is_pair = classes == pair
        rows = np.flatnonzero(is_pair.sum(1) >= is_pair.sum(1).max() / 2)
        shared = np.ix_(rows, np.flatnonzero(is_pair[rows].all(0)))
        if len(rows) > 1 and shared[1].size >= _LEAST_CALLS:
            # Seconds since 1970 would leave little precision for a mean.
            origin_s = arrived_s[shared][0]
            arrived, following = arrived_s[shared] - origin_s, next_s[shared] - origin_s
            yield _passage(group, int(pair), numbers[rows], arrived, following, rhythm.step_s or 0)


def _passage(group: Group, pair: int, ranks: Integers, arrived_s: Floats, next_s: Floats, step_s: float) -> Passage:
    length_s = float(np.median((next_s - arrived_s).min(0)))
    offsets_s = np.median(next_s - next_s.mean(0), 1)
    if length_s > _SHORT_SHARE_OF_STEP * step_s:
        # If one member truly comes last, the others' next calls follow its jitter.
        in_sync = np.zeros(len(ranks))
        if _noise_s(arrived_s, next_s, in_sync) < _CLEARLY_LESS_NOISE * _noise_s(arrived_s, next_s, offsets_s):
            offsets_s = in_sync
    return Passage(group.number, pair, ranks, _is_blocking(arrived_s, next_s), length_s, offsets_s)


def read_clocks(job: Job, rhythm: Rhythm, pairs: dict[int, Integers]) -> Clocks:
    groups = [group for group in job.groups if group.backend == job.backend]
    passages = [one for group in groups for one in _passages(job, rhythm, group, pairs) if one.is_blocking]
    passages.sort(key=lambda passage: passage.length_s)
    size = max(job.ranks) + 1
    offsets_s, islands, longest_s = np.zeros(size), np.arange(size), 0.0
    members = {rank: [rank] for rank in range(size)}
    blocking: dict[int, set[int]] = {}
    for passage in passages:
        blocking.setdefault(passage.group, set()).add(passage.pair)
        first = int(passage.ranks[0])
        for rank, offset_s in zip(passage.ranks.tolist(), passage.offsets_s - passage.offsets_s[0], strict=True):
            if islands[rank] != islands[first]:
                shift_s = offsets_s[first] + offset_s - offsets_s[rank]
                kept, moved = int(islands[first]), int(islands[rank])
                if len(members[kept]) < len(members[moved]):
                    kept, moved, shift_s = moved, kept, -shift_s
                offsets_s[members[moved]] += shift_s
                islands[members[moved]] = kept
                members[kept] += members.pop(moved)
                longest_s = passage.length_s
    offsets_s -= np.median(offsets_s[list(job.ranks)])
    is_doubtful = not passages or longest_s > 5 * _SHORT_SHARE_OF_STEP * (rhythm.step_s or 0)
    return Clocks(offsets_s, blocking, passages[0].length_s if passages else None, is_doubtful)
