"""goodflops place"""

from pathlib import Path
from typing import Annotated

import typer

from goodflops.cli.options import Html, Json, Lang, Overrides, help_text, option
from goodflops.cli.output import EXIT_BAD_NEWS, refuse_to_overwrite, reporting

EXAMPLE = "goodflops place examples/place/job.yaml --cluster examples/place/cluster.yaml"


def run(
    job: Annotated[Path, typer.Argument(metavar="JOB", help=help_text("place_job"))],
    cluster: Annotated[Path | None, option("cluster", "FILE")] = None,
    at: Annotated[str | None, option("at", "PLACE")] = None,
    now: Annotated[bool, option("now")] = False,
    apply: Annotated[bool, option("apply", topic="place_apply")] = False,
    audit: Annotated[Path | None, option("audit", "FILE", "place_audit")] = None,
    html: Html = None,
    overrides: Overrides = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        from goodflops.placing.place import place
        from goodflops.views.placing_page import placing_document

        refuse_to_overwrite([job, cluster], html, audit)
        result = place(job, cluster=cluster, overrides=overrides or (), at=at, now=now, apply=apply, audit=audit)
        output.show(result, lambda _: placing_document(result, output.lang), html)
    raise typer.Exit(0 if result.chosen else EXIT_BAD_NEWS)
