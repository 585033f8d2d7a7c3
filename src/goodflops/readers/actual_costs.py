"""A table of the bills that were really paid, and of meter readings, by month."""

import re
from dataclasses import dataclass
from pathlib import Path

from goodflops.readers.roles import folded
from goodflops.readers.small_table import fill_merged, read_small_table, refuse_rejected, settle_decimals
from goodflops.readers.typed_cells import (
    TOTAL_ROW,
    Dates,
    find_columns,
    includes_vat,
    parse_amount,
    says_yes,
    tidy,
    unit_of,
)
from goodflops.spec.cluster import BUILT_IN_LINES, Cluster
from goodflops.spec.currencies import currency_code, may_be
from goodflops.spec.errors import GoodflopsError, choices_hint
from goodflops.spec.messages import catalogue

_NAMES = {
    "month": "month period billing_month 月份 账期 所属月份 费用月份 年月",
    "line": "line item cost_line category 科目 项目 费用项目 费用科目 费用类型",
    "amount": "amount cost 金额 费用 实际金额 不含税金额 含税金额",
    "currency": "currency 币种",
    "vat": "vat_included includes_vat tax_included 是否含税",
    "site": "site 站点 机房 数据中心",
    "pool": "pool 资源池",
    "kwh": "kwh total_kwh facility_kwh energy 电量 用电量 总电量 总用电量",
    "it_kwh": "it_kwh IT电量 IT用电量",
}
_OTHER_WORDS = {"power": "electricity energy 电费 电力", "gpu_rent": "rent 租金 算力租金"}


@dataclass(frozen=True)
class ActualCost:
    # Counted from the year 0, as in `calendar.month_index`.
    month: int
    line: str
    pools: tuple[str, ...]
    amount: float | None
    kwh: float | None
    it_kwh: float | None


def read_actual_costs(path: Path, cluster: Cluster) -> list[ActualCost]:
    """Rows of one month, line and place are added up."""
    table, rows = read_small_table(path, " ".join(_NAMES.values()).split(), "not_actual_costs")
    refuse_rejected(table)
    columns = find_columns(table.header, _NAMES)
    numeric = {role: columns[role] for role in ("amount", "kwh", "it_kwh") if role in columns}
    if "month" not in columns or not numeric or ("amount" in columns and "line" not in columns):
        raise GoodflopsError("not_actual_costs", str(path), table.header_line)
    if "amount" in columns and includes_vat(table.header[columns["amount"]], *table.titles):
        raise GoodflopsError("costs_with_vat", str(path), table.header_line)
    fill_merged(table, rows, (at for role, at in columns.items() if role not in numeric))
    settle_decimals(table, rows, [index + 1 for index in numeric.values()])
    dates, scales = (
        Dates(table, rows, [columns["month"] + 1]),
        {role: unit_of(table, at) for role, at in numeric.items()},
    )
    sums: dict[tuple[int, str, tuple[str, ...]], dict[str, float]] = {}
    first_lines = {}
    for line, *row in rows:
        cells = {role: tidy(row[index]) for role, index in columns.items()}
        if any(TOTAL_ROW.fullmatch(cells.get(role, "")) for role in ("month", "line")):
            continue
        try:
            if cells.get("amount") and says_yes(cells.get("vat", "")):
                raise GoodflopsError("costs_with_vat")
            month, name = dates.parse(cells["month"]), _line_name(cells.get("line", "power"), cluster)
            key = month.year * 12 + month.month - 1, name, _pools(cells, cluster)
            if any(other[:2] == key[:2] and other != key and set(other[2]) & set(key[2]) for other in sums):
                raise GoodflopsError("costs_overlap", name=name)
            first_lines[key], found = line, sums.setdefault(key, {})
            for role in filter(cells.get, numeric):
                # 单位：万元 above the table is not about the meter.
                scale, currency = scales[role] if role == "amount" or not scales[role][1] else ("", None)
                # The 千 of 千瓦时 is no scale.
                scale = "" if scale == "千" and "千瓦" in table.header[columns[role]] else scale
                value, named = parse_amount(cells[role], scale)
                if role == "amount" and cells.get("currency"):
                    named = currency_code(cells["currency"]) or cells["currency"]
                elif role != "amount":
                    value *= _kwh_in_unit(table.header[columns[role]])
                if (named := named or currency) and not may_be(named, cluster.currency):
                    raise GoodflopsError("other_currency", other=named, currency=cluster.currency)
                found[role] = found.get(role, 0) + float(value)
            if name != "power" and found.keys() - {"amount"}:
                raise GoodflopsError("meter_needs_power", name=name)
        except GoodflopsError as error:
            raise error.at(str(path), line) from None
    for key, found in sums.items():
        if min(found.values(), default=0) < 0 or found.get("it_kwh", 0) > found.get("kwh", float("inf")):
            raise GoodflopsError("costs_impossible", str(path), first_lines[key])
    return [ActualCost(*key, *map(found.get, ("amount", "kwh", "it_kwh"))) for key, found in sums.items() if found]


def _kwh_in_unit(column: str) -> int:
    return 10**6 if re.search("(?i)gwh", column) else 1000 if re.search("(?i)mwh|兆瓦时", column) else 1


def _line_name(text: str, cluster: Cluster) -> str:
    """A line may go by what a statement calls it, in either language."""
    if not text:
        raise GoodflopsError("lease_cell_empty", role="line")
    if folded(text) in ("profit", "loss"):
        raise GoodflopsError("reserved_line")
    for line in (*cluster.monthly_costs, *BUILT_IN_LINES[:-1]):
        words = line, *catalogue().get(f"line_{line}", {}).values(), *_OTHER_WORDS.get(line, "").split()
        if folded(text) in map(folded, words):
            return line
    return text


def _pools(cells: dict[str, str], cluster: Cluster) -> tuple[str, ...]:
    site, pool = cells.get("site") or None, cells.get("pool") or None
    for name, known in ((site, list(cluster.sites)), (pool, list(cluster.pools))):
        if name and name not in known:
            raise GoodflopsError("unknown_word", value=name, hint=choices_hint(name, known))
    pools = tuple(name for name in cluster.pools if pool in (None, name) and site in (None, cluster.site_name(name)))
    if not pools:
        raise GoodflopsError("cost_without_pool")
    return pools
