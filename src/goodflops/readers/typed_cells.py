"""The dates and amounts of a table that a person keeps by hand. What a cell leaves unclear is an error."""

import re
import unicodedata
from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from goodflops.readers.roles import folded
from goodflops.readers.table import Table
from goodflops.spec import units
from goodflops.spec.currencies import SHARED_SIGNS, currency_code
from goodflops.spec.errors import GoodflopsError, choices_hint

TOTAL_ROW = re.compile(r"(?i)\s*((grand |sub-?)?totals?|sum|[总合小]\s*计)\s*[:：]?\s*")
_UNIT = re.compile(r"(千|百万|万|亿)?\s*(美元|欧元|人民币|元|[A-Z]{3}\b)?")
_THOUSANDS = re.compile(r"(?<![A-Za-z])[kK](?![a-z]|W)|(?i:thousands?)|(?<![\d,])['’]?000s?\b")
_MILLIONS = re.compile(r"(?i:millions?)|\bmn\b")
_SYMBOLS = {"€": "EUR", "£": "GBP"}
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})(\b.*)")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y")
# Spreadsheets count days; these are the years 2000 to 2099.
_SERIAL_DAYS = (36526, 73050)


def stem(name: str) -> str:
    """Return a column's name without its note in brackets."""
    return folded(re.split(r"[(（\[]", name)[0])


def find_columns(header: list[str], names: Mapping[str, str]) -> dict[str, int]:
    """`names` has each role's usual names, best first, with spaces between."""
    stems = list(map(stem, header))
    found = {role: [stems.index(n) for n in map(folded, usual.split()) if n in stems] for role, usual in names.items()}
    return {role: indices[0] for role, indices in found.items() if indices}


def tidy(cell: str | None) -> str:
    return " ".join(re.sub("[\u200b-\u200d\ufeff]", "", cell or "").split())


def units_above(table: Table) -> list[str]:
    """Return what the lines above the header say of units: after "unit:", or in brackets with money."""
    titles = unicodedata.normalize("NFKC", " ".join(table.titles))
    in_brackets = re.findall(r"\(([^()]*(?:元|[$€£¥]|USD|CNY|RMB|EUR|thousands|millions)[^()]*)\)", titles)
    return [*re.findall(r"(?:单位|[Uu]nits?|[Cc]urrency|币种)\s*:\s*([^\s,;]+)", titles), *in_brackets]


def unit_of(table: Table, column: int) -> tuple[str, str | None]:
    """Return the scale, such as 万, and the currency that a column's name or the lines above give."""
    name = unicodedata.normalize("NFKC", table.header[column])
    for note in (*re.findall(r"[(\[]\s*(.+?)\s*[)\]]", name), *units_above(table)):
        note = _THOUSANDS.sub("千", _MILLIONS.sub("百万", note))
        named = [(match[1] or "", currency_code(match[2] or "")) for match in _UNIT.finditer(note)]
        named += [("", _SYMBOLS.get(mark, mark)) for mark in note if mark in _SYMBOLS or mark in SHARED_SIGNS]
        if named := [unit for unit in named if any(unit)]:
            return named[0][0], next((currency for _, currency in named if currency), None)
    return "", None


def includes_vat(*notes: str) -> bool | None:
    """Return what the first of these notes that speaks of tax says."""
    tax = r"\W*(?:[\d.]+ ?%\W*)?(?:vat|tax|gst)"
    for note in (unicodedata.normalize("NFKC", note) for note in notes):
        without = rf"[不未]包?含.{{0,8}}税|未税|税前|除税|\b(ex(cl\w*)?|before|without|plus|net of){tax}"
        without += rf"|{tax}\W*(excl|not inc)"
        if re.search(rf"(?i){without}|\((excl\.?|net)\)", note):
            return False
        if re.search(rf"(?i)含.{{0,8}}税|价税合计|\b(inc(l\w*)?|with){tax}|{tax}\W*incl|\((incl\.?|gross)\)", note):
            return True
    return None


def says_yes(cell: str) -> bool | None:
    """Read a cell of a column that asks whether tax is included."""
    if (word := cell.lower()) in ("", "是", "y", "yes", "true", "1", "否", "n", "no", "false", "0"):
        return word in ("是", "y", "yes", "true", "1") if word else None
    if (found := includes_vat(cell)) is None:
        raise GoodflopsError("unknown_word", value=cell, hint=choices_hint(cell, ["yes", "no"]))
    return found


def parse_amount(text: str, scale: str = "") -> tuple[Decimal, str | None]:
    """Return an amount and the currency, or the sign of one, that its cell names.

    >>> parse_amount("¥80,000.50"), parse_amount("7.5万元/月"), parse_amount("7.5", "万")
    ((Decimal('80000.50'), '¥'), (Decimal('7.5E+4'), 'CNY'), (Decimal('7.5E+4'), None))
    """
    plain = re.sub(r"(?i)(\s*/\s*(台|月|节点|node|month|mo))+$", "", unicodedata.normalize("NFKC", text).strip())
    mark = re.search(r"[¥$€£]|美元|欧元|人民币|元|(?<![A-Z])[A-Z]{3}(?![A-Z])", plain)
    currency = mark and (currency_code(mark[0]) or _SYMBOLS.get(mark[0], mark[0] * (mark[0] in SHARED_SIGNS)))
    plain = plain.replace(mark[0], "").strip() if mark and currency else plain
    if "%" in plain or "/" in plain:
        raise GoodflopsError("not_a_number", value=text)
    if not scale and units.may_have_a_thousands_point(plain):
        raise GoodflopsError("thousands_point", value=text, plain=plain.replace(".", ""))
    value = units.parse_decimal(plain + scale * plain[-1:].isdigit())
    if abs(value) > 10**15:
        raise GoodflopsError("value_too_large", value=text)
    # A spreadsheet's formula leaves the last digits of a float.
    return (round(value, 6) if value != round(value, 6) else value), currency or None


class Dates:
    """Reads the dates of some columns. The order of day and month comes from any cell that shows it."""

    def __init__(self, table: Table, rows: list[list[Any]], columns: list[int]) -> None:
        self._options = table.source.options
        found = [match for row in rows for column in columns if (match := _YEAR_LAST.fullmatch(tidy(row[column])))]
        orders = {"dmy" for match in found if int(match[1]) > 12 or match[2] == "."}
        orders |= {"mdy" for match in found if int(match[3]) > 12}
        self._order = self._options.date_order or (orders.pop() if len(orders) == 1 else None)

    def parse(self, cell: str) -> datetime:
        text = unicodedata.normalize("NFKC", cell)
        if "%" in (pattern := self._options.time_format or ""):
            return self._by_pattern(cell, text, pattern)
        if match := _YEAR_LAST.fullmatch(text):
            if self._order not in ("dmy", "mdy") and int(match[1]) != int(match[3]):
                raise GoodflopsError("ambiguous_date", value=cell)
            day, month = (match[1], match[3]) if self._order == "dmy" else (match[3], match[1])
            text = f"{match[4]}-{month}-{day}{match[5]}"
        elif re.fullmatch(r"20\d{4}(\d\d)?", text):
            text = f"{text[:4]}-{text[4:6]}-{text[6:] or 1}"
        elif re.fullmatch(r"\d{5}(\.\d+)?", text) and _SERIAL_DAYS[0] <= float(text) <= _SERIAL_DAYS[1]:
            return datetime.fromisoformat("1899-12-30") + timedelta(seconds=round(float(text) * 86400))
        elif re.search("[A-Za-z]{3}", text):
            return self._by_pattern(cell, " ".join(re.split(r"[\s,.-]+", text)), *_NAMED_MONTHS)
        try:
            return units.parse_moment(text)
        except GoodflopsError:
            raise GoodflopsError("not_a_date", value=cell) from None

    def _by_pattern(self, cell: str, text: str, *patterns: str) -> datetime:
        for pattern in patterns:
            try:
                return units.parse_moment(datetime.strptime(text, pattern).isoformat())  # noqa: DTZ007
            except (ValueError, re.error):
                continue
        raise GoodflopsError("not_a_date", value=cell)
