"""goodflops plan"""

from pathlib import Path
from typing import Annotated

import typer

from goodflops.cli.options import Html, Json, Lang, Overrides, help_text, option
from goodflops.cli.output import refuse_to_overwrite, reporting
from goodflops.spec.errors import GoodflopsError

EXAMPLE = """\
goodflops plan cluster.yaml --html plan.html --xlsx plan.xlsx
goodflops plan quote-a.yaml quote-b.yaml --set sales.sold_share=60%"""


def run(
    clusters: Annotated[list[Path], typer.Argument(help=help_text("clusters"))],
    html: Html = None,
    xlsx: Annotated[Path | None, option("xlsx", "FILE")] = None,
    overrides: Overrides = None,
    month: Annotated[str | None, option("month", "MONTH", "plan_month")] = None,
    draws: Annotated[int, option("draws", "N")] = 10_000,
    seed: Annotated[int, option("seed", "N")] = 0,
    ledger: Annotated[Path | None, option("ledger", "DIR", "plan_ledger")] = None,
    start: Annotated[str | None, option("from", "TIME", "plan_from")] = None,
    end: Annotated[str | None, option("to", "TIME")] = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        from goodflops.planning.planner import plan
        from goodflops.planning.result import Plan
        from goodflops.views.comparison_page import comparison_document
        from goodflops.views.plan_page import plan_document

        refuse_to_overwrite(clusters, html, xlsx)
        if xlsx and len(clusters) > 1:
            raise GoodflopsError("one_workbook_each", "--xlsx")
        result = plan(
            *clusters,
            overrides=overrides or (),
            month=month,
            draws=draws,
            seed=seed,
            ledger=ledger,
            start=start,
            end=end,
        )
        if isinstance(result, Plan):
            if xlsx:
                from goodflops.views.plan_workbook import render_workbook

                output.save(xlsx, render_workbook(result, output.lang))
            output.show(result, lambda most_rows: plan_document(result, output.lang, most_rows), html)
        else:
            output.show(result, lambda most_rows: comparison_document(result, output.lang), html)
