"""goodflops init"""

from pathlib import Path
from typing import Annotated

import typer

from goodflops.cli.options import Json, Lang, help_text
from goodflops.cli.output import reporting
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.files import write_file
from goodflops.spec.messages import Message

EXAMPLE = "scontrol show node | goodflops init -"


def run(
    listing: Annotated[str | None, typer.Argument(metavar="[FILE]", help=help_text("listing"))] = None,
    out: Annotated[str, typer.Option("--out", metavar="FILE", help=help_text("init_out"))] = "cluster.yaml",
    force: Annotated[bool, typer.Option("--force", help=help_text("force"))] = False,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        from goodflops.ledger.starter import init

        if out != "-" and Path(out).is_file() and not force:
            raise GoodflopsError("file_exists", out)
        starter = init(listing)
        output.warn(starter.warnings)
        if out != "-":
            write_file(Path(out), starter.to_yaml(output.lang))
            output.tell(Message("wrote_starter", file=out).text(output.lang))
        if as_json:
            output.print_json(starter.to_dict(output.lang))
        elif out == "-":
            print(starter.to_yaml(output.lang), end="")
