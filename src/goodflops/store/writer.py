"""Commits to the ledger, one writer at a time. What a dead writer left half done, the next one undoes."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

import duckdb
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError
from filelock import FileLock, Timeout

from goodflops.spec.errors import GoodflopsError, SourceDown
from goodflops.spec.observations import Batch
from goodflops.spec.workspace import Workspace
from goodflops.store import merge, snapshot
from goodflops.store.snapshot import MANIFEST, Snapshot, read_snapshot
from goodflops.store.tables import TABLES, Table

WAIT_S = 120
_LOCK = ".lock"
# deltalake takes a path for a URL, and fails on these.
_UNUSABLE_MARKS = "[]%|\\"
# A replaced file stays this long for the reports that began before, and is swept up about as often.
_KEEP_HOURS = 2
# Without these, opening a table would read a log that grows with every ingest.
_DELTA_SETTINGS = {
    "delta.checkpointInterval": "20",
    "delta.logRetentionDuration": "interval 2 days",
    "delta.deletedFileRetentionDuration": f"interval {_KEEP_HOURS} hours",
    "delta.dataSkippingNumIndexedCols": "0",
}


@dataclass(frozen=True)
class Counts:
    added: int = 0
    updated: int = 0
    unchanged: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))


def open_ledger(folder: Path, create: bool = False) -> Snapshot:
    """Return the ledger in today's format. With `create`, an absent or empty folder becomes one."""
    if marks := sorted(set(_UNUSABLE_MARKS) & set(folder.resolve().as_posix())):
        raise GoodflopsError("ledger_path_unusable", str(folder), marks=" ".join(marks))
    if create and not (folder / MANIFEST).exists():
        names = {path.name for path in folder.glob("[!.]*")} - {"lost+found"}
        if folder.is_file() or (names and MANIFEST not in names):
            raise GoodflopsError("not_a_ledger", str(folder))
        with locked(folder):
            if not (folder / MANIFEST).exists():
                Snapshot(folder).save()
    if (found := read_snapshot(folder)).format == snapshot.FORMAT:
        return found
    with locked(folder):
        found = read_snapshot(folder)
        while found.format < snapshot.FORMAT:
            if found.format not in snapshot.MIGRATIONS:
                raise found.damaged(ValueError(f"{MANIFEST}: format {found.format}"))
            for name in found.versions:
                _undo_leftovers(found, name)
            snapshot.MIGRATIONS[found.format](found)
            found.format += 1
            found.save()
    return found


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out. Whoever holds the lock may take it again."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK, timeout=WAIT_S, is_singleton=True):
            yield
    except Timeout:
        raise SourceDown("ledger_busy", str(folder), time=WAIT_S) from None
    except (OSError, DeltaError, duckdb.IOException) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise SourceDown("ledger_not_written", str(folder), reason=reason) from None


def stage(workspace: Workspace, batch: Batch) -> None:
    """Add a batch's rows to the workspace's `new_` tables, which SQL may fill as well."""
    for name, table in TABLES.items():
        workspace.db.execute(f"CREATE TABLE IF NOT EXISTS new_{name} AS FROM {table.empty}")
        if not table.key and getattr(batch, name) is not None:
            workspace.set_variables(**{f"replaces_{name}": True})
        if rows := getattr(batch, name):
            relation, path = workspace.write_rows(table.columns, rows)
            # Empty text is read as NULL, which only some columns may be.
            cells = (
                f"coalesce({column}, '')" if table.row.__annotations__[column] is str else column
                for column in table.columns
            )
            workspace.db.execute(f"INSERT INTO new_{name} SELECT {', '.join(cells)} FROM {relation}")
            path.unlink()


def commit(folder: Path, workspace: Workspace) -> dict[str, Counts]:
    """Merge the `new_` tables into the ledger, wholly or not at all. Return the counts of each table that had any."""
    counts = {}
    with locked(folder):
        state = read_snapshot(folder)
        before = dict(state.versions)
        for name, table in TABLES.items():
            staged = f"count(*) FROM new_{name}" if table.key else f"getvariable('replaces_{name}')"
            if workspace.row(f"SELECT {staged}")[0]:
                change = merge.plan_change(workspace, state, table)
                counts[name] = Counts(change.added, change.updated, change.unchanged)
                if change.dates:
                    _write(workspace, state, table, change)
        if state.versions != before:
            state.save()
            if abs(time.time() - state.compacted_s) > _KEEP_HOURS * 3600:
                _compact(state)
    return counts


def rewrite(folder: Path, workspace: Workspace, changes: dict[str, tuple[str, str]]) -> dict[str, int]:
    """By table, replace the rows that a condition picks with those of a query over them. Return how many it picked."""
    counts = {}
    with locked(folder):
        state = read_snapshot(folder)
        for name, (where, instead) in changes.items():
            if (change := merge.plan_rewrite(workspace, state, TABLES[name], where, instead)).dates:
                _write(workspace, state, TABLES[name], change)
                counts[name] = change.updated
        state.save()
    return counts


def _undo_leftovers(state: Snapshot, name: str) -> DeltaTable | None:
    """Return the table with nothing that came after the last whole commit."""
    if name not in state.versions:
        if (state.folder / name).exists():
            shutil.rmtree(state.folder / name)
        return None
    delta = DeltaTable(state.folder / name)
    if delta.version() != state.versions[name]:
        if set(delta.file_uris()) != set(state.delta(name).file_uris()):
            delta.restore(state.versions[name])
        state.versions[name] = delta.version()
    return delta


def _write(workspace: Workspace, state: Snapshot, table: Table, change: merge.Change) -> None:
    """Each partition that changes is written anew as one file, so small files never pile up."""
    path, is_dated = state.folder / table.name, table.dated_by is not None
    before = {file for some in state.files(table.name).values() for file in some}
    delta, rows = _undo_leftovers(state, table.name), workspace.db.sql(change.rows)
    if delta is None:
        write_deltalake(path, rows, partition_by=["date"] if is_dated else None, configuration=_DELTA_SETTINGS)
        delta = DeltaTable(path)
    else:
        dates = ", ".join(f"'{date}'" for date in change.dates)
        write_deltalake(delta, rows, mode="overwrite", predicate=f"date IN ({dates})" if is_dated else None)
    state.adopt(table.name, delta)
    written = {file for some in state.files(table.name).values() for file in some} - before
    # The manifest must not reach the disk before what it names.
    for file in (*written, path / "_delta_log" / f"{delta.version():020}.json"):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


def _compact(state: Snapshot) -> None:
    """Remove the files that were replaced a while ago, and those of writers that died."""
    deltas = [delta for name in list(state.versions) if (delta := _undo_leftovers(state, name))]
    state.compacted_s = time.time()
    state.save()
    for delta in deltas:
        delta.vacuum(_KEEP_HOURS, dry_run=False, enforce_retention_duration=False, full=True)
