"""The `goodflops` command. Modules here import only what `--help` needs until a command runs."""

import io
import sys
from typing import Annotated

import typer

from goodflops.cli import (
    accept,
    bill,
    demo,
    diagnose,
    drill,
    estimate,
    evidence,
    guard,
    ingest,
    init,
    place,
    plan,
    report,
    serve,
    simulate,
)
from goodflops.cli.options import described, help_text

app = typer.Typer(
    help=help_text("app"),
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command("demo", help=help_text("demo"))(demo.run)
app.command("report", help=help_text("report"), epilog=described("report", report.EXAMPLE))(report.run)
app.command("ingest", help=help_text("ingest"), epilog=described("ingest", ingest.EXAMPLE))(ingest.run)
app.command("bill", help=help_text("bill"), epilog=described("bill", bill.EXAMPLE))(bill.run)
app.command("serve", help=help_text("serve"), epilog=described("serve", serve.EXAMPLE))(serve.run)
app.command("diagnose", help=help_text("diagnose"), epilog=described("diagnose", diagnose.EXAMPLE))(diagnose.run)
app.command("guard", help=help_text("guard"), epilog=described("guard", guard.EXAMPLE))(guard.run)
app.command("simulate", help=help_text("simulate"), epilog=described("simulate", simulate.EXAMPLE))(simulate.run)
app.command("place", help=help_text("place"), epilog=described("place", place.EXAMPLE))(place.run)
app.command("evidence", help=help_text("evidence"), epilog=described("evidence", evidence.EXAMPLE))(evidence.run)
app.command("accept", help=help_text("accept"), epilog=described("accept", accept.EXAMPLE))(accept.run)
app.command("drill", help=help_text("drill"), epilog=described("drill", drill.EXAMPLE))(drill.run)
app.command("plan", help=help_text("plan"), epilog=described("plan", plan.EXAMPLE))(plan.run)
app.add_typer(estimate.app, name="estimate")
app.command("init", help=help_text("init"), epilog=described("init", init.EXAMPLE))(init.run)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"goodflops {version('goodflops')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help=help_text("version"))
    ] = False,
) -> None:
    """Holds the options that come before a command."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    app(prog_name="goodflops")
