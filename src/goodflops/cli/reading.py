"""The flags that say how a table is to be read, which `report`, `ingest` and `simulate` share."""

import re
from typing import Annotated, Literal

from goodflops.cli.options import option
from goodflops.spec.errors import GoodflopsError

Fields = Annotated[str, option("fields", "A,B")]
Columns = Annotated[list[str] | None, option("columns", "ROLE=NAME,...")]
Encoding = Annotated[str | None, option("encoding", "NAME")]
DateOrder = Annotated[Literal["dmy", "mdy", "ymd"] | None, option("date-order")]
TimeFormat = Annotated[str | None, option("time-format", "FORMAT")]
Decimal = Annotated[Literal["point", "comma"] | None, option("decimal")]
Sheet = Annotated[str | None, option("sheet", "NAME")]


def field_names(text: str) -> list[str]:
    return [name.strip() for name in re.split("[,，]", text) if name.strip()]


def column_roles(texts: list[str] | None) -> dict[str, str]:
    mapping = {}
    # A comma that no `role=` follows is part of a column's name.
    for pair in (pair for text in texts or () for pair in re.split(r"[,，](?=\s*\w+\s*=)", text)):
        role, equals, name = pair.partition("=")
        if not equals:
            raise GoodflopsError("bad_columns_flag", "--columns", value=pair)
        mapping[role.strip().lower()] = name.strip()
    return mapping
