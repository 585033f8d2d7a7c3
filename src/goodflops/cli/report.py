"""goodflops report"""

from pathlib import Path
from typing import Annotated

import typer

from goodflops.cli import reading
from goodflops.cli.options import Html, Json, Lang, Overrides, help_text, option
from goodflops.cli.output import refuse_to_overwrite, reporting

SACCT_FIELDS = (
    "Cluster,JobID,JobIDRaw,User,Account,Partition,State,Submit,Eligible,Start,End,ElapsedRaw,Suspended,"
    "TimelimitRaw,NodeList,ReqTRES,AllocTRES,JobName"
)
EXAMPLE = f"""\
SLURM_TIME_FORMAT=%s sacct --allusers --duplicates --parsable2 -S 2026-11-01 -E 2026-12-01 \\
  -o {SACCT_FIELDS} > jobs.sacct
goodflops report jobs.sacct --cluster cluster.yaml --month 2026-11 --html month.html"""


def run(
    files: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help=help_text("files"))] = None,
    ledger: Annotated[Path | None, option("ledger", "DIR")] = None,
    jobs_out: Annotated[Path | None, option("jobs-out", "FILE")] = None,
    cluster: Annotated[Path | None, option("cluster", "FILE")] = None,
    html: Html = None,
    month: Annotated[str | None, option("month", "MONTH")] = None,
    start: Annotated[str | None, option("from", "TIME")] = None,
    end: Annotated[str | None, option("to", "TIME")] = None,
    timezone: Annotated[str | None, option("timezone", "ZONE")] = None,
    assume_complete: Annotated[bool, option("assume-complete")] = False,
    checkpoint_minutes: Annotated[str | None, option("checkpoint-minutes", "N", "checkpoint")] = None,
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
        from goodflops.ledger.report import report
        from goodflops.views.report_page import report_document

        refuse_to_overwrite([*(files or ()), cluster], html, jobs_out)
        checkpoint = [f"reliability.checkpoint_interval_minutes={checkpoint_minutes}"] if checkpoint_minutes else []
        result = report(
            *(files or ()),
            ledger=ledger,
            jobs_out=jobs_out,
            cluster=cluster,
            overrides=[*(overrides or []), *checkpoint],
            start=start,
            end=end,
            month=month,
            timezone=timezone,
            assume_complete=assume_complete,
            fields=reading.field_names(fields),
            columns=reading.column_roles(columns),
            encoding=encoding,
            date_order=date_order,
            time_format=time_format,
            decimal=decimal,
            sheet=sheet,
            progress=output.progress,
        )
        output.show(result, lambda most_rows: report_document(result, output.lang, most_rows), html)
