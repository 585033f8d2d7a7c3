"""A table that a person keeps by hand, in any of the formats, read whole."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from goodflops.readers.detect import open_table
from goodflops.readers.options import ReadOptions
from goodflops.readers.source import Source
from goodflops.readers.table import Table
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.workspace import open_workspace


def read_small_table(path: Path, usual_columns: Iterable[str], refusal: str) -> tuple[Table, list[list[Any]]]:
    """Return the table and its filled rows, each with its line first. `refusal` is the error for no such header."""
    with open_workspace() as workspace:
        try:
            table = open_table(Source(path, workspace, ReadOptions(columns={name: name for name in usual_columns})))
        except GoodflopsError as error:
            raise GoodflopsError(refusal, str(path)) if error.code == "no_header" else error from None
        rows = (row for batch in table.batches() for row in workspace.rows(f"FROM {batch.relation}"))
        return table, sorted(list(row) for row in rows if any(row[1:]))
