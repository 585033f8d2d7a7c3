"""A verdict from watchdog logs. Those who time out are mostly victims; the culprit often logs nothing."""

from collections import defaultdict

from goodflops.diagnosis.finding import Finding, Loss, Wait, named
from goodflops.spec.collectives import DEFAULT_GROUP, Timeout, WatchdogLog
from goodflops.spec.messages import Message

_MOST_TOLD = 4
# The first timeout often kills the job before the others are logged, so many silent ranks prove nothing.
_MOST_SILENT_SHARE = 1 / 8


def _mismatch(calls: dict[tuple[str | None, int], list[Timeout]]) -> Finding | None:
    for (group, seq), timeouts in sorted(calls.items(), key=lambda item: item[0][1]):
        sides: dict[tuple[str, int | None], list[int]] = defaultdict(list)
        has_sizes = all(one.elements is not None for one in timeouts)
        for one in timeouts:
            if one.operation not in ("SEND", "RECV", "COALESCED"):
                sides[one.operation, one.elements if has_sizes else None].append(one.rank)
        if group is None or len(sides) < 2:
            continue
        ordered = sorted(sides.items(), key=lambda side: -len(side[1]))
        told = [
            Message("call_plain", ranks=named(ranks), operation=operation)
            if elements is None
            else Message("call_counted", ranks=named(ranks), operation=operation, elements=f"{elements:,}")
            for (operation, elements), ranks in ordered
        ]
        most, *others = (ranks for _, ranks in ordered)
        is_tie = len(most) == len(others[0])
        odd = [rank for ranks in others for rank in ranks]
        evidence = [
            Message("evidence_mismatch", group=group, seq=seq, calls=told),
            Message("evidence_tie" if is_tie else "evidence_minority"),
        ]
        return Finding("mismatch", "inside_communication", odd * (not is_tie), (most + odd) * is_tie, evidence)
    return None


def _hang(calls: dict[tuple[str | None, int], list[Timeout]], told: dict[int, tuple[int, int]], size: int) -> Finding:
    finding = Finding("hang")
    timed_out = {one.rank for timeouts in calls.values() for one in timeouts}
    silent = set(range(size)) - timed_out
    default = {
        seq: {one.rank for one in timeouts} for (group, seq), timeouts in calls.items() if group == DEFAULT_GROUP
    }
    main_seq = max(default, key=lambda seq: (len(default[seq]), seq), default=None)
    is_one_group = all(group == DEFAULT_GROUP for group, _ in calls)
    if main_seq is not None:
        # These entered the call, and only were not the first to time out.
        silent -= {rank for rank, (enqueued, _) in told.items() if enqueued >= main_seq}
    behind = {rank for rank in silent if rank in told and main_seq is not None and is_one_group}
    earlier = {rank for seq, ranks in default.items() if seq < (main_seq or 0) for rank in ranks}
    earlier -= default.get(main_seq or 0, set())
    for (group, seq), timeouts in sorted(calls.items(), key=lambda item: -len(item[1]))[:_MOST_TOLD]:
        ranks, operation = sorted(one.rank for one in timeouts), timeouts[0].operation
        finding.evidence.append(Message("evidence_timed_out", ranks=named(ranks), operation=operation, seq=seq))
        awaited = sorted(behind or silent) if group == DEFAULT_GROUP and len(behind or silent) <= size / 2 else []
        finding.waits.append(Wait(group or "?", operation, seq, ranks, awaited))
    most = max(1, size * _MOST_SILENT_SHARE)
    if behind and len(behind) <= size / 2:
        finding.place, finding.culprits, finding.suspects = (
            "outside_communication",
            sorted(behind),
            sorted(silent - behind),
        )
        finding.evidence.append(Message("evidence_log_behind", ranks=named(behind), seq=main_seq))
    elif earlier and len(earlier) <= most and not silent and is_one_group:
        finding.place, finding.culprits = "inside_communication", sorted(earlier)
        finding.evidence.append(Message("evidence_log_earlier", ranks=named(earlier)))
    elif silent and len(silent) <= most and len(timed_out) > 1:
        finding.place, finding.culprits = "outside_communication", sorted(silent)
        finding.evidence.append(Message("evidence_log_silent", ranks=named(silent), size=size))
    else:
        finding.place = None if silent else "inside_communication"
        finding.suspects = sorted(silent) if len(silent) <= size / 2 else []
        finding.evidence.append(Message("evidence_log_many_silent" if silent else "evidence_log_all"))
        finding.collect.append(Message("collect_all_dumps"))
    return finding


def from_logs(logs: list[WatchdogLog], world_size: int | None) -> Finding | None:
    first: dict[tuple[int, str | None], Timeout] = {}
    for one in sorted((one for log in logs for one in log.timeouts), key=lambda one: -one.seq):
        first[one.rank, one.group] = one
    if not first:
        return None
    calls: dict[tuple[str | None, int], list[Timeout]] = defaultdict(list)
    for one in first.values():
        calls[one.group, one.seq].append(one)
    told = {rank: counts for log in logs for rank, counts in log.bystanders.items()}
    highest = max([rank for rank, _ in first] + list(told))
    size = world_size or max(highest + 1, *(log.least_world_size for log in logs))
    finding = _mismatch(calls) or _hang(calls, told, size)
    if not world_size and not any(log.least_world_size for log in logs) and not finding.culprits:
        finding.collect.append(Message("collect_world_size"))
        # The one silent rank may be the highest.
        finding.place = None if finding.verdict == "hang" else finding.place
    finding.world_size = size
    finding.loss = Loss(max(one.waited_s for one in first.values()), 1, None, Message("loss_from_log"))
    return finding
