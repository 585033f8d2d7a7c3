"""What ProcessGroupNCCL's watchdog, and those modelled on it, write to a job's log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from goodflops.spec import limits
from goodflops.spec.collectives import DEFAULT_GROUP, Timeout, WatchdogLog

_OF_INTEREST = re.compile(r"(?i)Watchdog|last enqueued|debug info|Init (START|COMPLETE)|^.{0,80} (host|rank) +: ")
_GLOBAL_RANK = re.compile(r"\[rank(\d{1,6})\]")
_STAMP = re.compile(r"\[[EWIF](\d{1,2})(\d\d) (\d\d):(\d\d):(\d\d)")
_CAUGHT = re.compile(
    r"Rank (?P<rank>\d{1,6})\] Watchdog caught collective operation timeout: Work\w+\(SeqNum=(?P<seq>\d{1,12}), "
    r"OpType=(?P<operation>\w{1,60})(?:, NumelIn=(?P<numel_in>\d{1,20}), NumelOut=(?P<numel_out>\d{1,20}))?"
    r".{0,80}?\) ran for (?P<waited_ms>\d{1,12}) milliseconds"
)
_TAG = re.compile(
    r"\[PG (?:ID )?(?P<id>\d{1,9})(?: PG GUID (?P<name>\w{1,80}))? ?(?:\([^)]{0,200}\))? Rank (\d{1,6})\]"
)
_COUNTS = re.compile(r"(?i)last enqueued (?:\w+ )?work: (-?\d{1,12}), last completed (?:\w+ )?work: (-?\d{1,12})")
_TOLD_TO_DUMP = re.compile(r"(?i)dump signal|global timeout|dump due to")
_DUMP_FILE = re.compile(r"debug info to (\S*\d)")
_INIT = re.compile(r"([\w.-]{1,253}):\d+:\d+ \[\d+\] NCCL INFO .{0,80}?\brank (\d{1,6}) nranks (\d{1,6}) ")
_FAILURE_FIELD = re.compile(r" (host|rank) +: ([\w.-]{1,253})")
_ONE_SIZE = re.compile(r"_?(ALLREDUCE|BROADCAST|REDUCE|ALLGATHER|REDUCE_SCATTER)(_BASE)?")
# The ranks of one failure time out together; a log that is appended to may hold earlier failures.
_SAME_FAILURE_S = 300
_WRAPPED_LINES = 3


@dataclass
class _Caught:
    timeout: Timeout
    group_rank: int
    is_global: bool
    logged_s: float | None


def _logged_s(line: str) -> float | None:
    """Seconds into a year whose months all have 31 days, since the stamp names no year."""
    stamp = _STAMP.search(line)
    if not stamp:
        return None
    month, day, hours, minutes, seconds = map(int, stamp.groups())
    return ((month * 31 + day) * 24 + hours) * 3600 + minutes * 60 + seconds


def _unwrapped(lines: Iterable[str]) -> Iterable[str]:
    """Terminals and launchers break long lines."""
    held: list[str] = []
    for line in lines:
        if held and (_GLOBAL_RANK.search(line) or _STAMP.search(line) or len(held) > _WRAPPED_LINES):
            held = []
        if held or "Watchdog caught" in line:
            held.append(line.rstrip("\r\n"))
            joined = ("".join(held), " ".join(part.strip() for part in held))
            if whole := next((text for text in joined if _CAUGHT.search(text)), None):
                held = []
                yield whole
        elif _OF_INTEREST.search(line):
            yield line


def read_watchdog_log(lines: Iterable[str], file: str) -> WatchdogLog | None:
    """Return None for a text that says nothing of use."""
    log = WatchdogLog(file)
    caught: dict[tuple[int, int], _Caught] = {}
    latest: dict[int, _Caught] = {}
    told: dict[int, tuple[float | None, tuple[int, int]]] = {}
    failed_host = None
    for line in _unwrapped(lines):
        prefix, tag = _GLOBAL_RANK.search(line), _TAG.search(line)
        for found in _CAUGHT.finditer(line):
            rank = int(prefix[1] if prefix else found["rank"])
            numel = found["numel_out" if "GATHER" in found["operation"] else "numel_in"]
            elements = int(numel) if numel and _ONE_SIZE.fullmatch(found["operation"]) else None
            timeout = Timeout(
                rank, None, int(found["seq"]), found["operation"], elements, int(found["waited_ms"]) / 1e3
            )
            latest[rank] = caught.setdefault(
                (rank, timeout.seq), _Caught(timeout, int(found["rank"]), bool(prefix), _logged_s(line))
            )
        if tag:
            rank = int(prefix[1] if prefix else tag[3])
            # A local number is shared by unlike groups, except that the default group is always the first.
            group = tag["name"] or (DEFAULT_GROUP if tag["id"] == "0" else f"#{tag['id']}")
            counts = _COUNTS.search(line)
            if _TOLD_TO_DUMP.search(line):
                if counts:
                    told[rank] = _logged_s(line), (int(counts[1]), int(counts[2]))
            elif (counts or "Watchdog caught" in line) and rank in latest and latest[rank].timeout.group is None:
                latest[rank].timeout = latest[rank].timeout._replace(group=group)
        if found_file := _DUMP_FILE.search(line):
            log.dump_files.append(found_file[1])
        if (init := _INIT.search(line)) and int(init[3]) >= log.least_world_size:
            log.hosts = log.hosts if int(init[3]) == log.least_world_size else {}
            log.least_world_size = int(init[3])
            log.hosts[int(init[2])] = init[1]
        if failure := _FAILURE_FIELD.search(line):
            if failure[1] == "rank" and failed_host and failure[2].isdecimal() and len(failure[2]) < 7:
                log.hosts[int(failure[2])] = failed_host
            failed_host = failure[2] if failure[1] == "host" else None
    last = next(reversed(caught.values()), None)

    def is_recent(logged_s: float | None) -> bool:
        if last is None or last.logged_s is None or logged_s is None:
            return True
        return abs(last.logged_s - logged_s) <= max(_SAME_FAILURE_S, last.timeout.waited_s)

    recent = [one for one in caught.values() if is_recent(one.logged_s) and one.timeout.rank < limits.WORLD_SIZE]
    is_one_group = all(one.group_rank == one.timeout.rank for one in recent)
    for one in recent:
        group = one.timeout.group or (DEFAULT_GROUP if is_one_group else None)
        # Without the launcher's prefix, a rank within a subgroup says nothing of who it is.
        if one.is_global or group == DEFAULT_GROUP:
            log.timeouts.append(one.timeout._replace(group=None if (group or "").startswith("#") else group))
    log.bystanders = {
        rank: counts for rank, (logged_s, counts) in told.items() if is_recent(logged_s) and rank < limits.WORLD_SIZE
    }
    log.least_world_size = min(log.least_world_size, limits.WORLD_SIZE)
    return log if log.timeouts or log.bystanders or log.hosts or log.dump_files else None
