"""A table of what only a person can attest, as CSV, Markdown or a workbook."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from goodflops.readers.evidence.text import Text
from goodflops.readers.roles import folded
from goodflops.spec import hostlist
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.evidence import Trial
from goodflops.spec.metrics import ATTESTED
from goodflops.spec.quantities import parse_quantity

_NAMES = {
    "metric": "metric item 指标 项目 检查项",
    "value": "value result 结果 数值 值",
    "unit": "unit 单位",
    "hosts": "hosts nodes 节点 主机",
    "by": "by attestedby witness 见证人 确认人",
    "date": "date 日期",
    "note": "note 备注 说明",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_NEEDED = {"metric", "value", "by"}
_HEADER = re.compile(r"(?i)\b(?:by|attested_?by|witness)\b|见证人|确认人")


def _from_rows(rows: Iterator[tuple[int, Sequence[str]]]) -> Iterator[Trial]:
    roles: list[str | None] = []
    for line, cells in rows:
        named = [_ROLES.get(folded(cell)) for cell in cells]
        if set(named) >= _NEEDED:
            roles = named
            continue
        row = {role: cell.strip().strip("*`") for role, cell in zip(roles, cells, strict=False) if role}
        if not row.get("metric", "").strip(":- ") or "value" not in row:
            continue
        name = ATTESTED + row["metric"].removeprefix(ATTESTED)
        trial = Trial("attestation", line, (name,))
        try:
            trial.hosts = tuple(hostlist.expand(row["hosts"])) if row.get("hosts") else ()
            value, trial.unit = parse_quantity(f"{row['value']} {row.get('unit', '')}")
            trial.add(name, value)
        except GoodflopsError as error:
            trial.flaw("flaw_unreadable", reason=error.message)
        if row.get("by"):
            trial.caution("attested_by", by=" · ".join(filter(None, map(row.get, ("by", "date", "note")))))
        else:
            trial.flaw("flaw_nobody_attests")
        yield trial


def is_table(text: Text) -> bool:
    return any(word in text.text for word in ("etric", "ETRIC", "tem", "指标", "项目", "检查项")) and bool(
        _HEADER.search(text.text)
    )


def _is_header(line: str, delimiter: str) -> bool:
    return len(line) < 300 and {_ROLES.get(folded(cell.strip('"'))) for cell in line.split(delimiter)} >= _NEEDED


def read_text(text: Text) -> Iterator[Trial]:
    likely = [at for at, line in enumerate(text.lines) if _HEADER.search(line)]
    for delimiter in ",;\t|，":
        if (start := next((at for at in likely if _is_header(text.lines[at], delimiter)), None)) is not None:
            reader = csv.reader((line.replace("\r", "") for line in text.lines[start:]), delimiter=delimiter)
            yield from _from_rows((start + reader.line_num, cells) for cells in reader)


def read_workbook(data: bytes) -> Iterator[Trial]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for name in book.sheet_names:
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=10_000)
        yield from _from_rows(
            (line, [f"{cell:.12g}" if isinstance(cell, float) else str(cell) for cell in row])
            for line, row in enumerate(rows, 1)
        )
