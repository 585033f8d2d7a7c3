"""goodflops drill"""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from goodflops.cli.options import Json, Lang, Overrides, help_text, option
from goodflops.cli.output import EXIT_BAD_NEWS, reporting
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.messages import Message

EXAMPLE = "goodflops drill nodes pairs end_to_end --via slurm --nodes 'gpu[01-04]' --out evidence"


def run(
    drills: Annotated[list[str], typer.Argument(metavar="DRILL...", help=help_text("drill_names"))],
    via: Annotated[str, option("via", "SCHEDULER", "drill_via")] = "local",
    nodes: Annotated[str | None, option("nodes", "LIST", "drill_nodes")] = None,
    out: Annotated[Path, option("out", "DIR", "drill_out")] = Path("evidence"),
    apply: Annotated[bool, option("apply", topic="drill_apply")] = False,
    seconds: Annotated[int, option("seconds", "N", "drill_seconds")] = 30,
    size: Annotated[str, option("size", "BYTES", "drill_size")] = "1GiB",
    timeout: Annotated[float, option("timeout", "SECONDS", "drill_timeout")] = 3600,
    rounds: Annotated[int | None, option("rounds", "N", "drill_rounds")] = None,
    queue: Annotated[str | None, option("queue", "NAME", "drill_queue")] = None,
    python: Annotated[str | None, option("python", "PROGRAM", "drill_python")] = None,
    image: Annotated[str | None, option("image", "NAME", "drill_image")] = None,
    claim: Annotated[str | None, option("claim", "NAME", "drill_claim")] = None,
    fault: Annotated[str | None, option("fault", "COMMAND", "drill_fault")] = None,
    mend: Annotated[str | None, option("mend", "COMMAND", "drill_mend")] = None,
    low: Annotated[str | None, option("low", "NAME", "drill_low")] = None,
    high: Annotated[str | None, option("high", "NAME", "drill_high")] = None,
    quota: Annotated[int | None, option("quota", "NODES", "drill_quota")] = None,
    audit: Annotated[Path | None, option("audit", "FILE", "place_audit")] = None,
    cluster: Annotated[Path | None, option("cluster", "FILE")] = None,
    overrides: Overrides = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        from goodflops.drilling.drill import drill
        from goodflops.views.drill_page import drill_document

        def tell(message: Message) -> None:
            output.tell(message.text(output.lang))

        def ask(step: Message) -> None:
            tell(step)
            if not sys.stdin.readline():
                raise GoodflopsError("drill_needs_person")

        for number in (signal.SIGTERM, signal.SIGHUP) * apply:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
        result = drill(
            *drills,
            via=via,
            nodes=nodes,
            out=out,
            apply=apply,
            cluster=cluster,
            overrides=overrides or (),
            seconds=seconds,
            size=size,
            timeout=timeout,
            rounds=rounds,
            queue=queue,
            python=python,
            image=image,
            claim=claim,
            fault=fault,
            mend=mend,
            low=low,
            high=high,
            quota=quota,
            audit=audit,
            ask=ask if sys.stdin.isatty() else None,
            tell=tell,
        )
        output.show(result, lambda _: drill_document(result, output.lang), None)
    raise typer.Exit(0 if result.passed else EXIT_BAD_NEWS)
