"""`goodflops report`: files of jobs and node events to a statement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from goodflops.ledger.window import When, is_local, is_seconds, site_zones_of, window_of, zone_of
from goodflops.model import calendar
from goodflops.readers.cluster_file import read_cluster
from goodflops.readers.inputs import Inputs, read_inputs
from goodflops.readers.options import DateOrder, DecimalMark, FileSummary, Progress, ReadOptions, RejectedRow
from goodflops.spec.cluster import UTC, Cluster
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.formats import Language
from goodflops.spec.messages import SCHEMA_VERSION, Message, plain
from goodflops.spec.workspace import open_workspace
from goodflops.statement.build import WindowRequest, build_statement
from goodflops.statement.context import Context
from goodflops.statement.result import Clock, Statement

if TYPE_CHECKING:
    from goodflops.ledger.detail import Detail

# A ledger is read without the buffers that parsing files takes.
_LEDGER_MEMORY_MB = 1000


@dataclass(frozen=True)
class Report:
    """A statement, and how its files were read. `to_dict` is the public view of both."""

    statement: Statement
    files: list[FileSummary]
    # Only from a ledger.
    detail: "Detail | None" = None

    @property
    def warnings(self) -> list[Message]:
        return self.statement.warnings

    @property
    def rejected_rows(self) -> int:
        return sum(file.rejected.count for file in self.files)

    @property
    def rejected(self) -> list[RejectedRow]:
        return [row for file in self.files for row in file.rejected.first]

    def to_dict(self, lang: Language = "en") -> dict[str, Any]:
        """Return what `goodflops report --json` prints."""
        shown = ("name", "format", "encoding", "columns", "rows", "records", "steps")
        return {
            "schema_version": SCHEMA_VERSION,
            **self.statement.to_dict(lang),
            **(plain(self.detail, lang) or {}),
            "files": [
                {key: getattr(file, key) for key in shown} | {"rejected_rows": file.rejected.count}
                for file in self.files
            ],
            "rejected_rows": self.rejected_rows,
            "rejected": [{"file": row.file, "line": row.line, **row.reason.to_dict(lang)} for row in self.rejected],
        }


def report(
    *files: str | Path,
    ledger: str | Path | None = None,
    jobs_out: str | Path | None = None,
    cluster: str | Path | None = None,
    overrides: Sequence[str] = (),
    start: When = None,
    end: When = None,
    month: str | None = None,
    timezone: str | None = None,
    assume_complete: bool = False,
    fields: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
    time_format: str | None = None,
    decimal: DecimalMark | None = None,
    sheet: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Read exports or a ledger, and say where every GPU-hour, and with a cluster file every 100 of money, went.

    The arguments are the command's flags; `start`, `end` and `overrides` are `--from`, `--to` and `--set`. A file
    named "-" is standard input. `progress(name, share)` is called as files are read, and with an empty name once they
    all are. Raises `GoodflopsError` for bad input.
    """
    spec = read_cluster(cluster, overrides)
    site_zones, zone = site_zones_of(spec), zone_of(spec, timezone)[0]
    progress = progress or (lambda name, share: None)
    options = ReadOptions(
        zone, tuple(fields), columns or {}, encoding, date_order, time_format, decimal, sheet, progress
    )
    if month is not None and (start, end) != (None, None):
        raise GoodflopsError("month_with_window")
    if ledger is not None:
        reading = {"fields": fields, "columns": columns, "encoding": encoding, "date-order": date_order}
        reading |= {"time-format": time_format, "decimal": decimal, "sheet": sheet}
        for name in [*map(str, files), *(f"--{flag}" for flag, value in reading.items() if value)]:
            raise GoodflopsError("ingest_first", name)
        clock = Clock(site_zones[0] if month and site_zones else zone)
        request = window_of(start, end, month, clock, assume_complete)
        is_zone_guessed = not (timezone or site_zones) and bool(month or any(map(is_local, (start, end))))
        return ledger_report(Path(ledger), spec, clock, request, is_zone_guessed, jobs_out)
    if jobs_out:
        raise GoodflopsError("needs_key", "--jobs-out", other="--ledger")
    # A slip in a flag should not wait for a long read.
    window_of(start, end, month, Clock(zone, not any(map(is_seconds, (start, end)))), assume_complete)
    with open_workspace() as workspace:
        inputs = read_inputs(workspace, files, options)
        progress("", None)
        is_dated = all(file.is_dated for file in inputs.files if file.records)
        clock = Clock(zone if is_dated else UTC, is_dated)
        context = Context(workspace, spec, clock, inputs.job_sources, inputs.has_node_events)
        _explain_inputs(context, inputs)
        _explain_clock(context, inputs, None if timezone else site_zones)
        # Costs accrue by the site's calendar, whatever zone the export was made in.
        is_sites_month = month is not None and is_dated and site_zones
        context.clock = Clock(site_zones[0]) if is_sites_month else clock
        request = window_of(start, end, month, context.clock, assume_complete)
        if is_dated and not (timezone or site_zones) and (month or any(map(is_local, (start, end)))):
            context.warn("window_in_utc")
        _warn_of_a_missing_last_day(context, request)
        names = {index: file.name for index, file in enumerate(inputs.files)}
        return Report(build_statement(context, request, names), inputs.files)


def ledger_report(
    folder: Path,
    cluster: Cluster,
    clock: Clock,
    request: WindowRequest,
    is_zone_guessed: bool = False,
    jobs_out: str | Path | None = None,
) -> Report:
    # A report of files needs none of these.
    from goodflops.ledger.detail import detail_of
    from goodflops.ledger.job_list import write_jobs
    from goodflops.ledger.loading import load_ledger
    from goodflops.store.writer import open_ledger

    ledger = open_ledger(folder)
    with open_workspace(_LEDGER_MEMORY_MB) as workspace:
        context = load_ledger(workspace, ledger, cluster, clock, request)
        if is_zone_guessed:
            context.warn("window_in_utc")
        _warn_of_a_missing_last_day(context, request)
        statement = build_statement(context, request, {0: str(folder)})
        if jobs_out:
            write_jobs(context, Path(jobs_out))
        return Report(statement, [], detail_of(context, statement))


def _warn_of_a_missing_last_day(context: Context, request: WindowRequest) -> None:
    zone = context.clock.zone
    if context.clock.is_dated and request.start_s is not None and request.end_s is not None:
        index = calendar.month_index(request.end_s, zone)
        last_day_s = calendar.day_start_s(calendar.month_start_s(index + 1, zone), zone, -1)
        if (request.start_s, request.end_s) == (calendar.month_start_s(index, zone), last_day_s):
            context.warn("last_day_left_out", month=context.clock.label(last_day_s)[:7])


def _explain_inputs(context: Context, inputs: Inputs) -> None:
    for file in inputs.files:
        if file.rejected.count:
            first = file.rejected.first[0]
            context.warn(
                "rows_rejected", file=file.name, count=file.rejected.count, line=first.line, reason=first.reason
            )
        context.warnings += file.warnings
        context.assumptions += file.assumptions
    if inputs.unused_options:
        context.warn("options_unused", flags=inputs.unused_options)
    if inputs.repeated_records:
        context.assume("repeats_dropped", count=inputs.repeated_records)
    if inputs.may_lack_requeues:
        context.assume("no_requeues_seen")


def _explain_clock(context: Context, inputs: Inputs, site_zones: list[ZoneInfo] | None) -> None:
    """`site_zones` is None where the user named the zone."""
    zone = context.clock.zone.key
    if not context.clock.is_dated:
        context.assume("undated_trace")
        if _has_dates(context.cluster):
            context.warn("dates_ignored")
    elif any(file.has_local_times for file in inputs.files):
        if site_zones is None or len(site_zones) == 1:
            context.assume("local_times", zone=zone)
        else:
            context.warn("timezone_assumed", zone=zone)


def _has_dates(cluster: Cluster) -> bool:
    dated_pools = any(pool.in_service or pool.changes for pool in cluster.pools.values())
    return dated_pools or any(item.in_service for item in cluster.capital.values())
