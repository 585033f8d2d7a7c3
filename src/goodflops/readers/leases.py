"""The spreadsheet in which sales keeps who rents which nodes. One bad row refuses it, since bills rest on each."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from goodflops.readers import roles
from goodflops.readers.options import FileSummary
from goodflops.readers.small_table import filled_rows, settle_decimals
from goodflops.readers.table import Table
from goodflops.readers.typed_cells import (
    TOTAL_ROW,
    Dates,
    find_columns,
    includes_vat,
    parse_amount,
    stem,
    tidy,
    unit_of,
)
from goodflops.spec import hostlist
from goodflops.spec.currencies import currency_code
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.observations import Lease

_OPEN_END = re.compile(r"(?i)|[-–—/]+|open|ongoing|none|长期|无|至今|不定期")
_WITHDRAWN = re.compile(r"(?i)cancel+ed|void(ed)?|withdrawn|draft|已?作废|已?取消|草稿")
_COUNT = re.compile(r"(\d{1,7})(?:\.0+)?\s*(?:台|个|nodes?|servers?)?")
_NAMED_RANGE = re.compile(r"(?<![^,\s])([^\s,\[\]]*?[^\s,\[\]\d])(\d{1,9})\s*(?:-|~|至|到)\s*\1(\d{1,9})(?![^,\s])")
# These may be the rent of the whole row.
_UNCLEAR_PRICES = (
    "月租",
    "月租金",
    "租金",
    "金额",
    "合同金额",
    "总价",
    "月费",
    "rent",
    "monthlyrent",
    "amount",
    "monthlyfee",
)
_OF_A_CONTRACT = {
    *_UNCLEAR_PRICES,
    "单价",
    "合同号",
    "合同编号",
    "承租方",
    "起租日期",
    "到期日期",
    "contract",
    "lessee",
}


@dataclass(frozen=True)
class LeaseSheet:
    summary: FileSummary
    leases: list[Lease]
    # Rows that are marked as cancelled.
    withdrawn: list[Lease]


def lease_columns(table: Table) -> dict[str, int] | None:
    """Return None if this is some other table, such as one of jobs with a tenant and nodes."""
    columns = find_columns(table.header, roles.LEASE_NAMES)
    if table.is_sacct or not ({"tenant", "start"} <= columns.keys() and columns.keys() & {"nodes", "count"}):
        return None
    if "price" in columns and stem(table.header[columns["price"]]) not in ("price", "unitprice", "单价"):
        return columns
    # A lease may count its GPUs too, but no table of jobs can do without.
    stems, chosen = set(map(stem, table.header)), table.source.options.columns
    counts = (name for role in ("gpus", "npus", "gpus_per_node") for name in (*roles.names_of(role), chosen.get(role)))
    has_gpus = any(name and stem(name) in stems for name in counts)
    is_of_jobs = stems & {*roles.names_of("submit"), *roles.names_of("job_id")} or not stems & _OF_A_CONTRACT
    return None if has_gpus and is_of_jobs else columns


def read_leases(table: Table, columns: dict[str, int]) -> LeaseSheet:
    name, rows = table.source.name, filled_rows(table)
    if "end" not in columns:
        raise GoodflopsError("lease_needs_end", name, table.header_line)
    if "price" not in columns and (unclear := [one for one in table.header if stem(one) in _UNCLEAR_PRICES]):
        raise GoodflopsError("lease_price_unclear", name, table.header_line, value=unclear[0])
    settle_decimals(table, rows, [columns["price"] + 1] if "price" in columns else [])
    reader = _RowReader(table, columns, Dates(table, rows, [columns["start"] + 1, columns["end"] + 1]))
    named = {role: table.header[index] for role, index in columns.items()}
    sheet = LeaseSheet(FileSummary(name, "leases", table.source.encoding, named, len(rows)), [], [])
    for line, *row in rows:
        cells = {role: tidy(row[index]) for role, index in columns.items()}
        if cells == named or (not cells["start"] and _is_remark(row)):
            continue
        try:
            lease = reader.lease(cells, line)
        except GoodflopsError as error:
            raise error.at(name, line) from None
        (sheet.withdrawn if _WITHDRAWN.fullmatch(cells.get("status", "")) else sheet.leases).append(lease)
    sheet.summary.records, sheet.summary.warnings = len(sheet.leases), table.warnings
    return sheet


def _is_remark(row: list[str | None]) -> bool:
    filled = [cell for cell in map(tidy, row) if cell]
    return not filled or bool(
        TOTAL_ROW.fullmatch(filled[0]) or re.match(r"(?i)(备注|注|说明|制表|notes?)\W|#", filled[0])
    )


class _RowReader:
    def __init__(self, table: Table, columns: dict[str, int], dates: Dates) -> None:
        self._file, self._dates = Path(table.source.name).name, dates
        self._scale, self._currency = unit_of(table, columns["price"]) if "price" in columns else ("", None)
        self._includes_vat = includes_vat(table.header[columns["price"]]) if "price" in columns else None

    def lease(self, cells: dict[str, str], line: int) -> Lease:
        for role, cell in (("tenant", cells["tenant"]), ("nodes", cells.get("nodes") or cells.get("count"))):
            if not cell:
                raise GoodflopsError("lease_cell_empty", role=role)
        if not cells["start"]:
            raise GoodflopsError("lease_cell_empty", role="start")
        nodes, count = _nodes(cells.get("nodes", ""), cells.get("count", ""))
        price, currency = parse_amount(cells["price"], self._scale) if cells.get("price") else (None, None)
        if price is not None and price < 0:
            raise GoodflopsError("negative_value", value=cells["price"])
        if cells.get("currency"):
            currency = currency_code(cells["currency"]) or cells["currency"]
        start, end = (
            self._moment(cells["start"]),
            None if _OPEN_END.fullmatch(cells["end"]) else self._moment(cells["end"]),
        )
        if end and end[:10] < start[:10]:
            raise GoodflopsError("lease_ends_before_start", start=cells["start"], end=cells["end"])
        return Lease(
            cells["tenant"],
            nodes,
            count,
            cells.get("pool") or None,
            start,
            end,
            None if price is None else f"{price.normalize():f}",
            currency or self._currency,
            self._includes_vat,
            cells.get("contract") or None,
            self._file,
            line,
        )

    def _moment(self, cell: str) -> str:
        """Keep a date apart from its midnight, which as an end means something else."""
        moment = self._dates.parse(cell)
        if re.fullmatch(r"\d{4}\D?\d\d?月?|[A-Za-z]+\W+\d{4}", cell) and not re.fullmatch(r"\d{5}", cell):
            raise GoodflopsError("lease_needs_day", value=cell)
        has_time = ":" in unicodedata.normalize("NFKC", cell) or moment.hour or moment.minute
        return moment.isoformat() if has_time else moment.date().isoformat()


def _nodes(listed: str, counted: str) -> tuple[str | None, int]:
    """Return a host list, unless the row only counts its nodes, and their number."""
    text = re.sub("[、;\n]", ",", unicodedata.normalize("NFKC", listed or counted))
    if count := _COUNT.fullmatch(text):
        if not int(count[1]):
            raise GoodflopsError("zero_value")
        return None, int(count[1])
    if not listed:
        raise GoodflopsError("not_whole", value=counted)
    names = hostlist.expand(_NAMED_RANGE.sub(r"\1[\2-\3]", text))
    if len(set(names)) < len(names):
        raise GoodflopsError("lease_node_repeated", value=listed)
    if (count := _COUNT.fullmatch(counted)) and int(count[1]) != len(names):
        raise GoodflopsError("lease_count_differs", count=int(count[1]), found=len(names))
    return hostlist.compress(names), len(names)
