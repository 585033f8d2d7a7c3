"""Amounts that are typed with a currency, such as `USD 250,000`, in the file's own."""

import re
import unicodedata
from typing import Any

from goodflops.spec import ranges, units
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.yaml_file import KeyPath, YamlFile

_TAGGED = re.compile(r"([A-Z]{3})\s*(\d.*)|(\d.*?)\s*([A-Z]{3})")
_NOT_MONEY = {"name", "gpu", "model", "nodes", "add", "remove", "site", "pool", "partitions", "quote", "node_quote"}
_NOT_MONEY |= {"seller", "actual_costs"}
SHARED_SIGNS = {"¥": ("CNY", "JPY"), "$": ("USD", "HKD", "SGD", "AUD", "CAD", "NZD", "TWD", "MXN")}


def may_be(code_or_sign: str, currency: str | None) -> bool:
    return currency is None or currency in SHARED_SIGNS.get(code_or_sign, (code_or_sign,))


def currency_code(text: str) -> str | None:
    from babel.numbers import is_currency

    code = unicodedata.normalize("NFKC", text).upper()
    code = {"RMB": "CNY", "人民币": "CNY", "元": "CNY", "美元": "USD", "欧元": "EUR"}.get(code, code)
    return code if is_currency(code) else None


def convert_amounts(file: YamlFile) -> None:
    def converted(value: Any, path: KeyPath) -> Any:
        if path == ("billing", "rules"):
            return value
        if isinstance(value, dict):
            return {key: converted(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [converted(item, (*path, index)) for index, item in enumerate(value)]
        match = _TAGGED.fullmatch(value) if isinstance(value, str) and not _NOT_MONEY & set(path[-1:]) else None
        if not match or not (code := currency_code(match[1] or match[4])):
            return value
        try:
            rate = _rate(file.data, code)
            return "..".join(f"{units.parse_number(part) * rate:.6f}" for part in ranges.parts(match[2] or match[3]))
        except GoodflopsError as error:
            raise file.placed(error, path) from None

    if isinstance(file.data, dict):
        file.data = converted(file.data, ())


def _rate(data: dict[str, Any], code: str) -> float:
    own, rates = currency_code(str(data.get("currency"))), data.get("exchange_rates")
    if own in (None, code):
        return 1
    if not isinstance(rates, dict) or not isinstance(rates.get(code), str):
        raise GoodflopsError("exchange_rate_missing", other=code, currency=own)
    if ranges.SEPARATOR.search(rates[code]):
        raise GoodflopsError("exchange_rate_range", other=code)
    return units.parse_number(rates[code])
