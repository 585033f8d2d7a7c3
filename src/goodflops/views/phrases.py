"""Texts and table cells in one language and currency."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from goodflops.spec import formats
from goodflops.spec.formats import Language, Money
from goodflops.spec.messages import Message, catalogue
from goodflops.statement.result import NO_NAME
from goodflops.views.document import Cell, Subject

UNKNOWN = "–"


class Phrases:
    def __init__(self, lang: Language, currency: str | None) -> None:
        self.lang: Language = lang
        self.currency = currency or ""
        # Chinese cannot say "each 100" without the word for the money.
        self._unit = formats.currency_word(currency, lang) if currency else ""

    def __call__(self, code: str, /, **values: object) -> str:
        return Message(code, currency=self.currency, unit=self._unit, **values).text(self.lang)

    def of(self, message: Message | None) -> str:
        return message.text(self.lang) if message else ""

    def line(self, name: str) -> str:
        """Name a cost line: in the reader's language if it is a usual one, else as the user wrote it."""
        return self(f"line_{name}") if f"line_{name}" in catalogue() else name

    def money(self, amount: float | None) -> str:
        return UNKNOWN if amount is None else formats.money(Money(amount, self.currency), self.lang)

    def price(self, amount: float | None) -> str:
        """A unit price may be a fraction of a coin."""
        if amount is None or amount >= 1:
            return self.money(amount)
        return self.money(0).replace("0.00", f"{amount:.{max(2, 2 - math.floor(math.log10(amount or 1)))}f}")

    def joined(self, sentences: Iterable[str]) -> str:
        return ("" if self.lang == "zh" else " ").join(sentences)

    def compact(self, value: float | None) -> str:
        return UNKNOWN if value is None else formats.compact(value, self.lang)

    def duration(self, seconds: float | None) -> str:
        return UNKNOWN if seconds is None else formats.duration(seconds, self.lang)

    def coins(self, amount: float | None) -> Cell:
        return decimal_cell(amount, formats.coin_digits(self.currency))


def decimal_cell(value: float | None, digits: int) -> Cell:
    return Cell(UNKNOWN) if value is None else Cell(f"{value:z,.{digits}f}", value)


def share_cell(part: float | None, whole: float | None, colour: str | None = None) -> Cell:
    if part is None or not whole:
        return Cell(UNKNOWN)
    return Cell(formats.percent(part / whole), part / whole, colour, bar=part / whole if colour else None)


def node_cell(name: str, colour: str | None = None) -> Cell:
    return Cell(name, colour=colour, subject=Subject("node", name))


def job_cell(row: Mapping[str, Any]) -> Cell:
    return Cell(row["job"], subject=Subject("job", row["job"], row["cluster"], row["account"] or NO_NAME))
