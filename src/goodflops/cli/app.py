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
    schema,
    serve,
    simulate,
)
from goodflops.cli.options import described, help_text

app = typer.Typer(
    help=help_text("app"),
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
# In the order of a cluster's life.
_COMMANDS = (
    demo,
    init,
    plan,
    evidence,
    accept,
    drill,
    report,
    ingest,
    bill,
    serve,
    simulate,
    place,
    diagnose,
    guard,
    schema,
)
for _module in _COMMANDS:
    _name = _module.__name__.rpartition(".")[2]
    app.command(_name, help=help_text(_name), epilog=described(_name, _module.EXAMPLE))(_module.run)
app.add_typer(estimate.app, name="estimate")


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
