"""What every source of one ingest shares: the ledger, what it already covers, and the tally."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from goodflops.ledger.twins import refuse_twins
from goodflops.model.spans import Spans, without
from goodflops.readers.options import Progress
from goodflops.spec.cluster import Cluster
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.messages import Message
from goodflops.spec.observations import Batch
from goodflops.spec.workspace import Workspace, open_workspace
from goodflops.store.snapshot import read_snapshot
from goodflops.store.writer import Counts, commit, stage

# A source that the ledger has never seen is read from this long ago.
FIRST_LOOK_BACK_S = 31 * 86400
_MOST_WARNINGS_OF_A_KIND = 3


@dataclass
class Tally:
    """What one source gave. Counts are of records, by table."""

    name: str
    kind: str
    tables: dict[str, Counts] = field(default_factory=dict)
    rejected: int = 0
    warnings: list[Message] = field(default_factory=list)
    # Why it stopped early. What it had committed stays.
    error: GoodflopsError | None = None

    @property
    def counts(self) -> Counts:
        return sum(self.tables.values(), Counts())

    def warn(self, *messages: Message) -> None:
        for message in messages:
            alike = [one.text() for one in self.warnings if one.code == message.code]
            if message.text() not in alike and len(alike) < _MOST_WARNINGS_OF_A_KIND:
                self.warnings.append(message)


@dataclass(frozen=True)
class Intake:
    folder: Path
    cluster: Cluster
    # The cluster of records that name none.
    name: str | None
    start_s: float | None
    end_s: float | None
    is_zone_known: bool
    progress: Progress

    def rows(self, table: str, where: str = "true", *values: object, from_s: float = -math.inf) -> list[Any]:
        with open_workspace() as workspace:
            return read_snapshot(self.folder).rows(workspace, table, where, *values, from_s=from_s)

    def covered(self, cluster: str, kind: str, *sources: str) -> Spans:
        rows = self.rows("coverage", "cluster = ? AND kind = ?", cluster, kind)
        return [(row.start_s, row.end_s) for row in rows if not sources or row.source in sources]

    def wanted(self, covered: Spans, first_s: float, now_s: float) -> Spans:
        """Return what to read: all of a window that the user named, else whatever has not been read yet."""
        end_s = min(now_s, self.end_s or math.inf)
        if self.start_s is not None:
            return without([(self.start_s, end_s)], [])
        start_s = min((start_s for start_s, _ in covered), default=min(first_s, end_s - 1))
        return without([(start_s, end_s)], covered)

    @contextmanager
    def committing(self, tally: Tally) -> Iterator[tuple[Workspace, Batch]]:
        """Commit what is staged in the workspace and put into the batch, unless something goes wrong meanwhile."""
        with open_workspace() as workspace:
            yield workspace, (batch := Batch())
            self._commit(tally, workspace, batch)

    def add(self, tally: Tally, batch: Batch) -> None:
        with open_workspace() as workspace:
            self._commit(tally, workspace, batch)

    def _commit(self, tally: Tally, workspace: Workspace, batch: Batch) -> None:
        stage(workspace, batch)
        refuse_twins(read_snapshot(self.folder), workspace, tally.kind == "export")
        for table, counts in commit(self.folder, workspace).items():
            if table == "memberships":
                # That a node was seen again is no news.
                counts = Counts(counts.added, 0, counts.unchanged + counts.updated)
            if table != "coverage":
                tally.tables[table] = tally.tables.get(table, Counts()) + counts
        tally.rejected += batch.rejected
        tally.warn(*batch.warnings)
