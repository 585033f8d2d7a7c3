"""goodflops evidence"""

from typing import Annotated

import typer

from goodflops.cli.options import Html, Json, Lang, help_text
from goodflops.cli.output import EXIT_CANNOT_TELL, refuse_to_overwrite, reporting

EXAMPLE = "goodflops evidence examples/accept/delivery"


def run(
    paths: Annotated[list[str], typer.Argument(metavar="FILE...", help=help_text("evidence_paths"))],
    html: Html = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        from goodflops.acceptance.evidence import evidence
        from goodflops.views.evidence_page import evidence_document

        refuse_to_overwrite(paths, html)
        result = evidence(*paths)
        output.show(result, lambda most_rows: evidence_document(result, output.lang, most_rows), html)
    raise typer.Exit(0 if any(result.readings()) else EXIT_CANNOT_TELL)
