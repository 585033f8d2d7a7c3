"""goodflops diagnose"""

from pathlib import Path
from typing import Annotated

import typer

from goodflops.cli.options import Html, Json, Lang, Overrides, help_text, option
from goodflops.cli.output import EXIT_BAD_NEWS, EXIT_CANNOT_TELL, refuse_to_overwrite, reporting

EXAMPLE = """\
goodflops diagnose dumps/ --html why.html
goodflops diagnose --job 81234 --cluster cluster.yaml --ledger ledger"""


def run(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help=help_text("diagnose_paths"))] = None,
    job: Annotated[str | None, option("job", "ID", "diagnose_job")] = None,
    world_size: Annotated[int | None, option("world-size", "N")] = None,
    nodes: Annotated[str | None, option("nodes", "LIST", "hosts")] = None,
    request_dumps: Annotated[bool, option("request-dumps")] = False,
    cluster: Annotated[Path | None, option("cluster", "FILE")] = None,
    pool: Annotated[str | None, option("pool", "NAME", "diagnose_pool")] = None,
    ledger: Annotated[Path | None, option("ledger", "DIR", "book")] = None,
    html: Html = None,
    overrides: Overrides = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        from goodflops.diagnosis.diagnose import diagnose
        from goodflops.views.diagnosis_page import diagnosis_document

        refuse_to_overwrite([*(paths or ()), cluster], html)
        result = diagnose(
            *(paths or ()),
            world_size=world_size,
            job=job,
            nodes=nodes,
            request_dumps=request_dumps,
            cluster=cluster,
            overrides=overrides or (),
            pool=pool,
            ledger=ledger,
            progress=output.progress,
        )
        output.show(result, lambda most_rows: diagnosis_document(result, output.lang, most_rows), html)
    raise typer.Exit({"healthy": 0, "unknown": EXIT_CANNOT_TELL}.get(result.verdict, EXIT_BAD_NEWS))
