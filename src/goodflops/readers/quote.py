"""A supplier's quote, as CSV or xlsx as a bill of materials."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goodflops.readers.roles import folded
from goodflops.readers.small_table import read_small_table, refuse_rejected
from goodflops.spec import units
from goodflops.spec.currencies import currency_code
from goodflops.spec.errors import GoodflopsError

_NAMES = {
    "category": "category group section 类别 分类 大类",
    "item": "item part name product description 名称 品名 产品名称 设备名称 项目",
    "quantity": "quantity qty count units 数量 采购数量 配置数量",
    "unit_price": "unitprice price 单价 含税单价",
    "amount": "amount total totalprice linetotal subtotal 金额 总价 合价 小计 含税总价",
    "currency": "currency 币种",
}
_TOTAL = re.compile(r"(grand)?total|[总合]计|总价|总金额|总报价", re.IGNORECASE)
_SUBTOTAL = re.compile(r"sub-?total|小计", re.IGNORECASE)
_TAX = re.compile(r"(vat|gst|(sales)?tax)(?![a-z])|税[额金款费]|增值税", re.IGNORECASE)
_UNIT = re.compile(r"(千|万|百万|亿)?\s*(美元|欧元|人民币|元|[A-Z]{3}\b)?")
_SYMBOLS = {"$": "USD", "€": "EUR", "£": "GBP"}


def _rows(path: Path) -> tuple[dict[str, int], str | None, list[Any]]:
    """Return the columns by role, a currency that the header names, and the rows, each with its line first."""
    known = [name for names in _NAMES.values() for name in names.split()]
    table, rows = read_small_table(path, known, "not_a_quote")
    refuse_rejected(table)
    names = [folded(re.split("[(（]", name)[0]) for name in table.header]
    found = {role: [names.index(name) for name in usual.split() if name in names] for role, usual in _NAMES.items()}
    columns = {role: indices[0] for role, indices in found.items() if indices}
    if "item" not in columns or not ("amount" in columns or columns.keys() >= {"unit_price", "quantity"}):
        raise GoodflopsError("not_a_quote", str(path), table.header_line)
    above = re.findall(r"(?:单位|[Uu]nits?|[Cc]urrency|币种)\s*[:：]\s*(\S+)", " ".join(table.titles))
    currency = None
    for role in sorted(columns.keys() & {"unit_price", "amount"}):
        notes = [*re.findall(r"[(（]\s*(.+?)\s*[)）]", table.header[columns[role]]), *above]
        units_named = [match for note in notes for match in _UNIT.finditer(note) if match[0].strip()]
        scale = next((match[1] for match in units_named if match[1]), "")
        currency = next(filter(None, (currency_code(match[2] or "") for match in units_named)), currency)
        for row in rows:
            row[columns[role] + 1] = re.sub(r"(?<=\d)\s*$", scale, row[columns[role] + 1] or "")
    return columns, currency, rows


@dataclass(frozen=True)
class _Line:
    number: int
    names: list[str]
    amount: float
    currency: str | None
    has_quantity: bool


def read_quote(path: Path) -> dict[str, Any]:
    """Return nested `parts`. A category, or `>` in an item's name, makes a level."""
    root: dict[str, Any] = {}
    lines = _lines(path)
    _check_no_hidden_sums(path, lines)
    for line in lines:
        *groups, name = line.names
        parts = root
        for group in groups:
            parts = parts.setdefault(group, {}).setdefault("parts", {})
        if "amount" in parts.get(name, {}) or not name:
            name = f"{name} ({line.number})"
        parts.setdefault(name, {})["amount"] = f"{line.currency or ''} {line.amount:.6f}".strip()
    return root


def _lines(path: Path) -> list[_Line]:
    columns, header_currency, rows = _rows(path)
    lines: list[_Line] = []
    category, section_start = "", 0
    for number, *cells in rows:
        row = {role: (cells[index] or "").strip() for role, index in columns.items()}
        labels = (
            [] if row.get("quantity") and row.get("unit_price") else [re.sub(r"\s", "", cell or "") for cell in cells]
        )
        try:
            amount = _amount(row)
            if any(_TOTAL.match(label) or _SUBTOTAL.search(label) for label in labels):
                sums = _sum(lines), _sum(lines[section_start:])
                if amount is not None and all(abs(amount - total) > 1 for total in sums):
                    raise GoodflopsError("quote_total_differs", stated=amount, total=sums[0])
                section_start = len(lines)
                continue
            if amount and any(map(_TAX.match, labels)):
                raise GoodflopsError("quote_tax_line")
            if amount is None and row.get("quantity"):
                raise GoodflopsError("quote_price_missing", value=row["item"])
            currency = _currency(row) or header_currency
        except GoodflopsError as error:
            raise error.at(str(path), number) from None
        # A merged cell, or a heading row, names the category once for the rows below it.
        category = row.get("category") or category
        if amount is not None:
            names = [name.strip() for name in [*filter(None, [category]), *row["item"].split(">")]]
            lines.append(_Line(number, names, amount, currency, bool(row.get("quantity"))))
    return lines


def _sum(lines: list[_Line]) -> float:
    """A line that is also broken down counts once."""
    whole = {tuple(line.names) for line in lines}
    return sum(line.amount for line in lines if not any(tuple(line.names[:n]) in whole for n in range(len(line.names))))


def _check_no_hidden_sums(path: Path, lines: list[_Line]) -> None:
    """A heading or a total under another name would be bought a second time."""
    for index, line in enumerate(lines):
        for neighbours in (lines[index + 1 :], lines[:index][::-1]) if line.amount and not line.has_quantity else ():
            others = [other for other in neighbours if other.names[: len(line.names)] != line.names]
            sums = itertools.accumulate(other.amount for other in others)
            for count, (other, total) in enumerate(zip(others, sums, strict=True), 1):
                if abs(total - line.amount) < 0.005 and (count > 1 or other.has_quantity):
                    raise GoodflopsError("quote_hidden_sum", str(path), line.number, value=line.names[-1])


def _currency(row: dict[str, str]) -> str | None:
    if row.get("currency"):
        if code := currency_code(row["currency"]):
            return code
        raise GoodflopsError("unknown_currency", value=row["currency"])
    prices = row.get("amount", "") + row.get("unit_price", "")
    return next((code for symbol, code in _SYMBOLS.items() if symbol in prices), None)


def _amount(row: dict[str, str]) -> float | None:
    quantity, price, amount = (_number(row.get(role, "")) for role in ("quantity", "unit_price", "amount"))
    if min(price or 0, amount or 0, quantity or 0) < 0:
        raise GoodflopsError("quote_discount")
    product = None if price is None else price * (1 if quantity is None else quantity)
    if (
        amount is not None
        and product is not None
        and quantity is not None
        and abs(amount - product) > max(1, amount / 1e4)
    ):
        raise GoodflopsError("quote_line_differs", stated=amount, total=product)
    return product if amount is None else amount


def _number(cell: str) -> float | None:
    text = cell.strip("¥￥$€£元台套个批 ")
    if units.may_have_a_thousands_point(text):
        raise GoodflopsError("thousands_point", value=text, plain=text.replace(".", ""))
    return None if text in ("", "-", "/") else units.parse_number(text)
