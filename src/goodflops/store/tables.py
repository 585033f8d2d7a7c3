"""The ledger's tables: what tells their rows apart, and which of two records of one thing is the better."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args, get_type_hints

from goodflops.spec import observations

_SQL_TYPES = {str: "VARCHAR", float: "DOUBLE", bool: "BOOLEAN"}


@dataclass(frozen=True)
class Table:
    name: str
    row: Any
    # A table without a key is always written whole.
    key: tuple[str, ...]
    # SQL values, compared in turn. The greater record stays; of two equal ones, the one that was there.
    merit: tuple[str, ...]
    # The moment whose UTC date is the partition. A small table has none.
    dated_by: str | None = None
    # Where a record's date can move, the earliest moment that another record of it can be dated by.
    dated_from: str | None = None
    # Scripts for what keys cannot say: one that rewrites the new rows, and one that drops rows which others outdate.
    prepared_by: str | None = None
    superseded_by: str | None = None
    # Of two different records of equal merit, the new one is taken for a correction.
    is_correctable: bool = False

    @cached_property
    def columns(self) -> dict[str, str]:
        hints = get_type_hints(self.row)
        return {name: _SQL_TYPES[(get_args(hint) or [hint])[0]] for name, hint in hints.items()}

    @property
    def empty(self) -> str:
        return f"(SELECT {', '.join(f'NULL::{kind} AS {name}' for name, kind in self.columns.items())} WHERE false)"


def _filled(*columns: str) -> str:
    return " + ".join(f"({column} IS NOT NULL)::INTEGER" for column in columns)


TABLES = {
    table.name: table
    for table in (
        # Dated by its end, so that all that still runs lies in the newest partition.
        Table(
            "attempts",
            observations.Attempt,
            ("cluster", "attempt_key"),
            ("NOT is_open", "outcome NOT IN ('unknown', 'running')", "end_s", _filled(*observations.Attempt._fields)),
            "end_s",
            "least(submit_s, start_s, end_s)",
            prepared_by="known_attempts.sql",
            superseded_by="superseded_attempts.sql",
            is_correctable=True,
        ),
        Table(
            "node_events",
            observations.NodeEvent,
            ("cluster", "node", "start_s", "cause"),
            ("coalesce(end_s, 0)", _filled("reason", "gres")),
        ),
        Table("memberships", observations.Membership, ("cluster", "node", "start_s"), ("end_s", "NOT is_open")),
        # A host is known by its name alone, so that telemetry counts once under whatever cluster it comes.
        Table(
            "gpu_hours",
            observations.GpuHour,
            ("node", "holder", "start_s"),
            ("round(observed_gpu_s)", "round(metered_gpu_s)"),
            "start_s",
            superseded_by="superseded_gpu_hours.sql",
        ),
        Table(
            "signals",
            observations.Signal,
            ("node", "device", "start_s", "kind", "detail"),
            ("round(value, 6)",),
            "start_s",
        ),
        Table(
            "serving_hours",
            observations.ServingHour,
            ("model", "node", "pod", "start_s"),
            ("round(output_tokens)", "round(input_tokens)", "round(ttft_count)"),
            "start_s",
        ),
        Table("job_spans", observations.JobSpan, ("cluster", "job_id", "start_s"), ("end_s",), "start_s"),
        Table(
            "job_waits",
            observations.JobWait,
            ("cluster", "job_id", "start_s", "cause"),
            ("end_s",),
            "start_s",
            is_correctable=True,
        ),
        Table("leases", observations.Lease, (), ()),
        Table(
            "coverage",
            observations.Coverage,
            ("cluster", "kind", "source", "start_s"),
            ("end_s",),
            prepared_by="joined_coverage.sql",
            superseded_by="superseded_coverage.sql",
        ),
    )
}
