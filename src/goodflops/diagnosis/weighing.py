"""One verdict from all that a job left behind."""

import statistics
from pathlib import PurePath

from goodflops.diagnosis import places
from goodflops.diagnosis.finding import Finding, named
from goodflops.diagnosis.from_dumps import DumpsRead, from_dumps
from goodflops.diagnosis.from_inspector import from_inspector
from goodflops.diagnosis.from_logs import from_logs
from goodflops.diagnosis.from_ras import from_ras
from goodflops.diagnosis.job import join
from goodflops.diagnosis.one_run import newest_progress, one_run
from goodflops.diagnosis.result import Diagnosis
from goodflops.readers.job_files import JobFiles
from goodflops.spec.collectives import Progress, Trace
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.messages import Message

_MOST_TOLD = 5
_SAME_DUMP_S = 3
_GRAVITY = {"unknown": 0, "healthy": 1, "slow": 2, "hang": 3, "missing": 3, "mismatch": 3}


def _outdated(progress: dict[int, Progress]) -> set[int]:
    """Ranks that went on after their last dump, and were not there for the others' next one."""
    times_s = [one.dumped_s for one in progress.values() if one.dumped_s]
    newest_s = statistics.median_high(times_s) if times_s else 0
    return _fell_silent(progress) | {
        rank for rank, one in progress.items() if (one.dumped_s or 0) < min(one.advanced_s, newest_s - _SAME_DUMP_S)
    }


def _fell_silent(progress: dict[int, Progress]) -> set[int]:
    """Ranks whose last word, and so their dump, is from before the stall that the others tell of."""
    ranks = list(progress.values())
    if not ranks or statistics.median_high(one.written_s - one.advanced_s for one in ranks) < _SAME_DUMP_S:
        return set()
    heard_s = statistics.median_high(one.written_s for one in ranks)
    return {
        one.rank
        for one in ranks
        if one.state == "running" and one.written_s < min(one.advanced_s + 1, heard_s - _SAME_DUMP_S + 1)
    }


def _from_progress(progress: dict[int, Progress]) -> Finding:
    ranks = list(progress.values())
    if ranks and len(ranks) == ranks[0].world_size and all(one.state == "finished" for one in ranks):
        return Finding("healthy", evidence=[Message("evidence_all_finished")])
    if ranks:
        return Finding("unknown", evidence=[Message("evidence_progress_only")], collect=[Message("collect_request")])
    return Finding(
        "unknown",
        evidence=[Message("evidence_nothing")],
        collect=[Message("collect_all_dumps"), Message("collect_injob")],
    )


def _explain_exits(finding: Finding, progress: dict[int, Progress]) -> None:
    ended = [one for rank in finding.culprits if (one := progress.get(rank)) and one.state in ("failed", "finished")]
    if finding.verdict in ("hang", "missing") and ended:
        finding.verdict = "missing" if len(ended) == len(finding.culprits) else finding.verdict
        finding.evidence[:0] = [
            Message("evidence_exited_with" if one.error else "evidence_exited", rank=one.rank, error=one.error)
            for one in ended[:_MOST_TOLD]
        ]


def _check_size(world_size: int | None, traces: list[Trace], progress: dict[int, Progress]) -> None:
    needed = max([max(trace.rank + 1, trace.least_world_size) for trace in traces], default=0)
    needed = max([needed, *(one.world_size for one in progress.values())])
    if world_size and world_size < needed:
        raise GoodflopsError("world_size_too_small", "--world-size", size=world_size, least=needed)


def _without_strays(traces: list[Trace], progress: dict[int, Progress]) -> tuple[list[Trace], list[str]]:
    """A rank beyond the size that all the others agree on is of a larger job."""
    sizes = [one.world_size for one in progress.values()] or [trace.least_world_size for trace in traces]
    size = statistics.mode(sizes) if sizes else 0
    is_sure = bool(progress) or all(trace.backend == "gloo" or len(trace.groups) == 1 for trace in traces)
    if not size or not is_sure or sizes.count(size) <= len(sizes) / 2:
        return traces, []
    is_stray = [trace.rank >= size or trace.least_world_size > size for trace in traces]
    return (
        [trace for trace, stray in zip(traces, is_stray, strict=True) if not stray],
        [trace.file for trace, stray in zip(traces, is_stray, strict=True) if stray],
    )


def _left_out(files: JobFiles, other_runs: list[str]) -> tuple[list[tuple[str, Message]], list[Message]]:
    left_out = [(one.file, one.reason) for one in files.unusable]
    warnings = [Message("job_file_left_out", file=file, reason=reason) for file, reason in left_out[:_MOST_TOLD]]
    warnings += [Message("job_files_left_out", count=len(left_out) - _MOST_TOLD)] * (len(left_out) > _MOST_TOLD)
    for names, code in ((other_runs, "other_run"), (files.foreign, "foreign")):
        left_out += [(name, Message(f"reason_{code}")) for name in names]
        short = [str(PurePath(*PurePath(name).parts[-2:])) for name in names]
        warnings += [Message(f"job_files_{code}", count=len(names), names=short)] * bool(names)
    warnings += [
        Message("inspector_bad_lines", file=log.file, count=log.bad_lines) for log in files.inspector if log.bad_lines
    ][:_MOST_TOLD]
    return left_out, warnings


def weigh(subject: str, files: JobFiles, world_size: int | None, host_list: list[str]) -> Diagnosis:
    progress, earlier = newest_progress(files.progress)
    traces, other_runs = one_run(files.traces, progress, earlier)
    traces, strays = _without_strays(traces, progress)
    outdated = _outdated(progress)
    left_out, warnings = _left_out(
        files, other_runs + strays + [trace.file for trace in traces if trace.rank in outdated]
    )
    traces = [trace for trace in traces if trace.rank not in outdated]
    _check_size(world_size, traces, progress)
    ras, inspector = from_ras(files.ras), from_inspector(files.inspector)
    hosts = {rank: host for log in files.logs for rank, host in log.hosts.items()}
    hosts |= {rank: host for one in (inspector, ras) if one for rank, host in one.hosts.items()}
    hosts |= {rank: one.host for rank, one in progress.items() if one.host}
    size = world_size or next((one.world_size for one in progress.values()), None)
    dumps, backend = DumpsRead(_from_progress(progress), []), None
    if traces:
        job = join(traces, progress, hosts, size)
        told = max((log.least_world_size for log in files.logs), default=0)
        if told > job.world_size and not job.is_size_known:
            job = job.resized(told, is_known=True)
        if host_list:
            job.hosts = places.in_blocks(host_list, job.world_size)
        has_timed_out = any(log.timeouts for log in files.logs)
        dumps = from_dumps(job, {one.rank for one in files.unusable if one.rank is not None}, has_timed_out)
        dumps.finding.world_size, backend = job.world_size, job.backend
        size = job.world_size if job.is_size_known else size
    logs = from_logs(files.logs, size or (ras and ras.world_size) or None)
    findings = [one for one in (dumps.finding, ras, logs, inspector) if one]
    # Of equals the first wins, and dumps say the most.
    finding = max(findings, key=lambda one: (_GRAVITY[one.verdict], bool(one.culprits), bool(one.world_size)))
    for other in findings:
        if other is not finding and _GRAVITY[other.verdict] == _GRAVITY[finding.verdict] > 1:
            if set(other.culprits) - set(finding.culprits):
                warnings.append(Message("sources_disagree", ranks=named(set(other.culprits) - set(finding.culprits))))
            if other.loss and (finding.loss is None or (other is logs and not progress)):
                finding.loss = other.loss
    _explain_exits(finding, progress)
    size = size or max(one.world_size for one in findings) or None
    counts = {
        "dumps": len(traces),
        "progress": len(progress),
        "logs": len(files.logs),
        "ras": len(files.ras),
        "inspector": len(files.inspector),
    }
    return Diagnosis(
        subject=subject,
        finding=finding,
        world_size=size,
        sources={name: count for name, count in counts.items() if count},
        files_left_out=left_out,
        warnings=warnings + dumps.warnings,
        job=next((one.job for one in progress.values() if one.job), None),
        backend=backend or None,
        step_s=dumps.step_s,
        calls_per_step=dumps.calls_per_step,
        pace=dumps.pace,
        hosts=places.in_blocks(host_list, size) if host_list and size else hosts,
    )
