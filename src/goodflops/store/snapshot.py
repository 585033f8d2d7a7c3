"""The ledger as of its last whole commit.

Delta commits one table at a time. `ledger.json` names the version of each that belongs to the last whole commit, and is
replaced in one step, so a reader never waits and never sees half an ingest.
"""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from goodflops.spec.errors import GoodflopsError
from goodflops.spec.workspace import Workspace, quoted
from goodflops.store.tables import TABLES

FORMAT = 1
MANIFEST = "ledger.json"
# By the format that it starts from, what turns a ledger into the next. It runs under the lock, and may run twice.
MIGRATIONS: dict[int, Callable[["Snapshot"], None]] = {}


def date_of(moment_s: float) -> str:
    return datetime.fromtimestamp(min(max(moment_s, 0), 2.5e11), UTC).date().isoformat()


@dataclass
class Snapshot:
    folder: Path
    format: int = FORMAT
    versions: dict[str, int] = field(default_factory=dict)
    compacted_s: float = 0
    _deltas: dict[str, DeltaTable] = field(default_factory=dict)

    def delta(self, name: str) -> DeltaTable:
        if name not in self._deltas or self._deltas[name].version() != self.versions[name]:
            try:
                self._deltas[name] = DeltaTable(self.folder / name, version=self.versions[name])
            except (DeltaError, OSError) as error:
                raise self.damaged(error) from None
        return self._deltas[name]

    def adopt(self, name: str, delta: DeltaTable) -> None:
        self._deltas[name], self.versions[name] = delta, delta.version()

    def damaged(self, error: Exception) -> GoodflopsError:
        return GoodflopsError("ledger_damaged", str(self.folder), reason=str(error).partition("\n")[0][:200])

    def files(self, name: str) -> dict[str, list[Path]]:
        """Return a table's files by their date, which is empty in a table without partitions."""
        found: dict[str, list[Path]] = {}
        for uri in self.delta(name).file_uris() if name in self.versions else ():
            *_, parent, file = uri.split("/")
            date = parent.removeprefix("date=") if TABLES[name].dated_by else ""
            found.setdefault(date, []).append(self.folder / name / (parent if date else "") / file)
        return found

    def relation(self, name: str, from_s: float = -math.inf, to_s: float = math.inf) -> str:
        """Return the SQL that reads a table's partitions from one moment's to another's, both included."""
        first, last = date_of(from_s), date_of(to_s)
        return self.read(
            name, [path for date, some in self.files(name).items() if first <= (date or first) <= last for path in some]
        )

    def read(self, name: str, paths: list[Path]) -> str:
        if missing := next((path for path in paths if not path.is_file()), None):
            raise self.damaged(FileNotFoundError(missing))
        # DuckDB takes a name with these marks for a pattern.
        names = [quoted("".join(f"[{mark}]" if mark in "*?" else mark for mark in str(path))) for path in paths]
        columns = ", ".join(TABLES[name].columns)
        scan = f"(SELECT {columns} FROM read_parquet([{', '.join(names)}], hive_partitioning=false))"
        return scan if paths else TABLES[name].empty

    def rows(
        self, workspace: Workspace, name: str, where: str = "true", *values: object, from_s: float = -math.inf
    ) -> list[Any]:
        found = workspace.rows(f"FROM {self.relation(name, from_s)} WHERE {where} ORDER BY ALL", *values)
        return list(map(TABLES[name].row._make, found))

    def save(self) -> None:
        draft = self.folder / f".{MANIFEST}.new"
        with draft.open("w", encoding="utf-8") as file:
            json.dump({"format": self.format, "tables": self.versions, "compacted_s": self.compacted_s}, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.folder / MANIFEST)


def read_snapshot(folder: Path) -> Snapshot:
    """A newer format is refused before anything else is read."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format"] > FORMAT:
            raise GoodflopsError("ledger_too_new", str(folder), found=manifest["format"], known=FORMAT)
        versions = {name: int(version) for name, version in manifest["tables"].items()}
        return Snapshot(folder.absolute(), int(manifest["format"]), versions, float(manifest["compacted_s"]))
    except (FileNotFoundError, NotADirectoryError):
        raise GoodflopsError("no_ledger", str(folder)) from None
    except OSError as error:
        raise GoodflopsError("cannot_read", str(folder / MANIFEST), reason=error.strerror) from None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Snapshot(folder).damaged(ValueError(f"{MANIFEST}: {error}")) from None
