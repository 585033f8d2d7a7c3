"""A table that a person keeps by hand, in any of the formats, read whole."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from goodflops.readers.detect import open_table
from goodflops.readers.options import ReadOptions
from goodflops.readers.source import Source
from goodflops.readers.table import Table
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.workspace import open_workspace

_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = re.compile(r"\d+([.,])\d+")


def read_small_table(path: Path, usual_columns: Iterable[str], refusal: str) -> tuple[Table, list[list[Any]]]:
    """Return the table and its filled rows, each with its line first. `refusal` is the error for no such header."""
    with open_workspace() as workspace:
        try:
            table = open_table(Source(path, workspace, ReadOptions(columns={name: name for name in usual_columns})))
        except GoodflopsError as error:
            raise GoodflopsError(refusal, str(path)) if error.code == "no_header" else error from None
        return table, _rows(table)


def _rows(table: Table) -> list[list[Any]]:
    rows = (row for batch in table.batches() for row in table.source.workspace.rows(f"FROM {batch.relation}"))
    return sorted(list(row) for row in rows if any(row[1:]))


def filled_rows(table: Table) -> list[list[Any]]:
    """Return the rows of a table of which none may be lost."""
    rows = _rows(table)
    refuse_rejected(table)
    return rows


def fill_merged(table: Table, rows: list[list[Any]], columns: Iterable[int]) -> None:
    """In these columns, a cell that was merged downwards holds for each of its rows."""
    lines, wanted = [row[0] for row in rows], set(columns)
    for column, first, last in table.merged_down:
        some = rows[bisect_left(lines, first) : bisect_right(lines, last)]
        for row in some[1:] if column in wanted and some and some[0][0] == first else ():
            row[column + 1] = some[0][column + 1]


def refuse_rejected(table: Table) -> None:
    for bad in table.rejected.first:
        raise GoodflopsError("quote_row_unreadable", bad.file, bad.line, reason=bad.reason)


def settle_decimals(table: Table, rows: list[list[Any]], columns: Sequence[int]) -> None:
    """Rewrite numbers such as 12,125 and 1.500 by the decimal mark that the other cells of these columns show."""
    cells = [(row, column, (row[column] or "").strip()) for row in rows for column in columns]
    marks = {match[1] for _, _, text in cells if not _EITHER.fullmatch(text) and (match := _DECIMAL.fullmatch(text))}
    if mark := table.source.options.decimal:
        marks = {"," if mark == "comma" else "."}
    # Where commas part the cells, or a workbook holds the numbers, the point is the mark.
    if (table.delimiter in (",", None) and not mark) or marks == {"."}:
        return
    for row, column, text in cells:
        if _EITHER.fullmatch(text) and marks == {","}:
            row[column] = text.replace(".", "").replace(",", ".")
        elif _EITHER.fullmatch(text) and "," in text:
            raise GoodflopsError("comma_unclear", table.source.name, row[0], value=text, plain=text.replace(",", ""))
