"""goodflops schema"""

from typing import Annotated, Literal

import typer

from goodflops.cli.options import Json, Lang, help_text
from goodflops.cli.output import reporting
from goodflops.spec.messages import SCHEMA_VERSION

EXAMPLE = "goodflops schema cluster > cluster.schema.json"


def run(
    kind: Annotated[
        Literal["cluster", "contract", "job"],
        typer.Argument(metavar="cluster|contract|job", help=help_text("schema_kind")),
    ],
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        from goodflops.spec.schemas import schema_of

        schema = schema_of(kind)
        output.print_json({"schema_version": SCHEMA_VERSION, "schema": schema, "warnings": []} if as_json else schema)
