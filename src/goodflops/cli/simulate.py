"""goodflops simulate"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from goodflops.cli import reading
from goodflops.cli.options import Html, Json, Lang, Overrides, help_text, option
from goodflops.cli.output import refuse_to_overwrite, reporting

EXAMPLE = """\
goodflops simulate jobs.sacct --cluster cluster.yaml --month 2026-11 --compare fifo,easy --html policies.html
goodflops simulate --cluster examples/simulation.yaml --what-if"""


def run(
    files: Annotated[list[str] | None, typer.Argument(metavar="[TRACE]...", help=help_text("simulate_files"))] = None,
    ledger: Annotated[Path | None, option("ledger", "DIR", "simulate_ledger")] = None,
    cluster: Annotated[Path | None, option("cluster", "FILE")] = None,
    policy: Annotated[Literal["fifo", "easy", "slurm", "kueue"] | None, option("policy")] = None,
    scenario: Annotated[str | None, option("scenario", "NAME")] = None,
    compare: Annotated[list[str] | None, option("compare", "NAME,...")] = None,
    what_if: Annotated[bool, option("what-if")] = False,
    seed: Annotated[int, option("seed", "N", "simulate_seed")] = 0,
    seeds: Annotated[int | None, option("seeds", "N")] = None,
    workers: Annotated[int | None, option("workers", "N")] = None,
    dask: Annotated[str | None, option("dask", "ADDRESS")] = None,
    html: Html = None,
    jobs_out: Annotated[Path | None, option("jobs-out", "FILE", "simulate_jobs_out")] = None,
    ledger_out: Annotated[Path | None, option("ledger-out", "DIR")] = None,
    export: Annotated[Path | None, option("export", "DIR")] = None,
    month: Annotated[str | None, option("month", "MONTH")] = None,
    start: Annotated[str | None, option("from", "TIME")] = None,
    end: Annotated[str | None, option("to", "TIME")] = None,
    timezone: Annotated[str | None, option("timezone", "ZONE")] = None,
    overrides: Overrides = None,
    fields: reading.Fields = "",
    columns: reading.Columns = None,
    encoding: reading.Encoding = None,
    date_order: reading.DateOrder = None,
    time_format: reading.TimeFormat = None,
    decimal: reading.Decimal = None,
    sheet: reading.Sheet = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        from goodflops.simulation.simulate import simulate
        from goodflops.views.simulation_page import simulation_document

        refuse_to_overwrite([*(files or ()), cluster], html, jobs_out)
        result = simulate(
            *(files or ()),
            ledger=ledger,
            cluster=cluster,
            overrides=overrides or (),
            policy=policy,
            scenario=scenario,
            seed=seed,
            compare=reading.field_names(",".join(compare or ())),
            what_if=what_if,
            seeds=seeds,
            workers=workers,
            dask=dask,
            jobs_out=jobs_out,
            ledger_out=ledger_out,
            export=export,
            start=start,
            end=end,
            month=month,
            timezone=timezone,
            fields=reading.field_names(fields),
            columns=reading.column_roles(columns),
            encoding=encoding,
            date_order=date_order,
            time_format=time_format,
            decimal=decimal,
            sheet=sheet,
            progress=output.progress,
        )
        output.show(result, lambda most_rows: simulation_document(result, output.lang, most_rows), html)
