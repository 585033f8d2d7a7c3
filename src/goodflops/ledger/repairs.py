"""Undoes a mistaken ingest: one in the wrong zone, for the wrong period or under the wrong name."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from goodflops.ledger.intake import Intake, Tally
from goodflops.ledger.window import zone_of
from goodflops.spec.errors import GoodflopsError, choices_hint
from goodflops.spec.messages import Message
from goodflops.spec.observations import REJECTED
from goodflops.spec.workspace import open_workspace, quoted
from goodflops.statement.result import Clock
from goodflops.store import audit
from goodflops.store.snapshot import read_snapshot
from goodflops.store.tables import TABLES
from goodflops.store.writer import Counts, locked, rewrite

Forgettable = Literal["jobs", "node_events", "telemetry", "logs", "waits", "leases"]
_TOUCHES = "least(start_s, {}) < $to AND coalesce(end_s, 'inf') >= $from".format
_STARTS_IN = "start_s >= $from AND start_s < $to"
_OF_CLUSTERS = [name for name, table in TABLES.items() if "cluster" in table.columns]
_ROWS = {
    "jobs": {"attempts": _TOUCHES("submit_s, end_s")},
    "node_events": {"node_events": _TOUCHES("start_s"), "memberships": _TOUCHES("start_s")},
    "telemetry": {"gpu_hours": _STARTS_IN, "serving_hours": _STARTS_IN, "signals": f"{_STARTS_IN} AND kind <> 'xid'"},
    "logs": {"job_spans": _STARTS_IN, "signals": f"{_STARTS_IN} AND kind = 'xid'"},
    "waits": {"job_waits": _STARTS_IN},
    "leases": {"leases": "true"},
}


def forget(intake: Intake, what: Forgettable, tally: Tally) -> None:
    """Remove the records that touch the window, and the window from what counts as covered."""
    if what == "leases" and (intake.name or intake.start_s or intake.end_s):
        raise GoodflopsError("leases_forgotten_whole", "--forget")
    low, high = (f"'{edge_s}'::DOUBLE" for edge_s in (intake.start_s or -math.inf, intake.end_s or math.inf))
    own = f"cluster = {quoted(intake.name)}" if intake.name else "true"
    changes = {
        table: (f"{rows.replace('$from', low).replace('$to', high)} AND {own}", "FROM chosen WHERE false")
        for table, rows in _ROWS[what].items()
    }
    if intake.name and intake.name not in (names := _cluster_names(intake.folder)):
        raise GoodflopsError("unknown_word", "--name", value=intake.name, hint=choices_hint(intake.name, names))
    if what == "jobs":
        low, high = (f"'{edge_s}'::DOUBLE" for edge_s in _reach_of_jobs(intake, changes["attempts"][0], tally))
    changes["coverage"] = (
        f"kind IN ('{what}', '{REJECTED}{what}') AND start_s < {high} AND end_s > {low} AND {own}",
        f"""SELECT * REPLACE ({low} AS end_s) FROM chosen WHERE start_s < {low}
            UNION ALL SELECT * REPLACE ({high} AS start_s) FROM chosen WHERE end_s > {high}""",
    )
    facts = {"what": what, "cluster": intake.name, "from_s": intake.start_s, "to_s": intake.end_s}
    _apply(intake.folder, changes, tally, "forget", facts)


def _reach_of_jobs(intake: Intake, which: str, tally: Tally) -> tuple[float, float]:
    """A job that crosses the window's edge goes whole, so the records are incomplete for as long as it ran."""
    window = intake.start_s or -math.inf, intake.end_s or math.inf
    with open_workspace() as workspace:
        attempts = read_snapshot(intake.folder).relation("attempts")
        query = f"SELECT min(start_s), max(end_s) FROM {attempts} WHERE {which} AND start_s IS NOT NULL"
        first_s, last_s = workspace.row(query)
    if first_s is None or (reach := (min(window[0], first_s), max(window[1], last_s))) == window:
        return window
    label = Clock(zone_of(intake.cluster, None)[0]).label
    tally.warn(Message("forgot_beyond_window", start=label(first_s), end=label(last_s)))
    return reach


def _cluster_names(folder: Path) -> list[str]:
    with open_workspace() as workspace:
        state = read_snapshot(folder)
        everywhere = " UNION ".join(f"SELECT DISTINCT cluster FROM {state.relation(name)}" for name in _OF_CLUSTERS)
        return [name for (name,) in workspace.rows(f"{everywhere} ORDER BY 1") if name]


def rename(intake: Intake, old_and_new: str, tally: Tally) -> None:
    old, _, new = (part.strip() for part in old_and_new.partition("="))
    if not (old and new) or old == new:
        raise GoodflopsError("bad_rename", "--rename", value=old_and_new)
    with locked(intake.folder):
        state, names = read_snapshot(intake.folder), _cluster_names(intake.folder)
        if old not in names:
            raise GoodflopsError("unknown_word", "--rename", value=old, hint=choices_hint(old, names))
        # Where both names hold one record, the one under the new name stays.
        changes = {
            name: (
                f"cluster = {quoted(old)}",
                f"""SELECT * REPLACE ({quoted(new)} AS cluster) FROM chosen WHERE ({(key := _key(name))}) NOT IN (
                    SELECT ({key}) FROM {state.relation(name)} WHERE cluster = {quoted(new)})""",
            )
            for name in _OF_CLUSTERS
        }
        _apply(intake.folder, changes, tally, "rename", {"cluster": old, "to": new})


def _key(table: str) -> str:
    columns = [column for column in TABLES[table].key if column != "cluster"] + ["end_s"] * (table == "coverage")
    return f"hash({', '.join(columns)})"


def _apply(
    folder: Path, changes: dict[str, tuple[str, str]], tally: Tally, action: str, facts: Mapping[str, object]
) -> None:
    with open_workspace() as workspace:
        counts = rewrite(folder, workspace, changes)
    tally.tables = {table: Counts(updated=count) for table, count in counts.items() if table != "coverage"}
    audit.record(folder / audit.IN_A_LEDGER, action, **facts, rows=counts)
