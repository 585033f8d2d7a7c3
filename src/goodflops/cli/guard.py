"""goodflops guard"""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from goodflops.cli.options import Json, Lang, Overrides, help_text, option
from goodflops.cli.output import EXIT_BAD_NEWS, EXIT_FAILED, Output, reporting
from goodflops.spec.messages import Message

if TYPE_CHECKING:
    from goodflops.guarding.decision import Guarded

EXAMPLE = """\
goodflops guard --once
goodflops guard slurm: --cluster cluster.yaml --ledger ledger --apply"""
_STATUS_EVERY_S = 60


def run(
    scheduler: Annotated[str, typer.Argument(metavar="[SCHEDULER]", help=help_text("guard_scheduler"))] = "slurm:",
    cluster: Annotated[Path | None, option("cluster", "FILE", "guard_cluster")] = None,
    ledger: Annotated[Path | None, option("ledger", "DIR", "guard_ledger")] = None,
    audit: Annotated[Path | None, option("audit", "FILE")] = None,
    apply: Annotated[bool, option("apply")] = False,
    once: Annotated[bool, option("once")] = False,
    every_s: Annotated[float | None, option("every", "SECONDS", "guard_every")] = None,
    overrides: Overrides = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with reporting(lang, as_json) as output, suppress(*[KeyboardInterrupt] * (not once)):
        from goodflops.guarding.guard import USUAL_EVERY_S, guard

        log = _Log(output, once)
        result = guard(
            scheduler,
            cluster=cluster,
            overrides=overrides or (),
            ledger=ledger,
            audit=audit,
            apply=apply,
            follow=None if once else log.show,
            every_s=USUAL_EVERY_S if every_s is None else every_s,
            lang=output.lang,
        )
        log.show(result)
    if once:
        has_failed = result.error or any(decision.error for decision in result.decisions)
        raise typer.Exit(EXIT_FAILED if has_failed else EXIT_BAD_NEWS if result.decisions else 0)


class _Log:
    """Shows the rounds that have news."""

    def __init__(self, output: Output, is_only_round: bool) -> None:
        self._output, self._is_only_round = output, is_only_round
        self._counts: tuple[int, int] | None = None
        self._next_status_s = 0.0

    def show(self, result: "Guarded") -> bool:
        output, counts, is_first = self._output, (result.watched_jobs, result.running_jobs), self._counts is None
        # Where the scheduler cannot be asked at the start, the cause is the set-up.
        if result.error and is_first:
            raise result.error
        has_status = counts != self._counts and time.monotonic() >= self._next_status_s
        if has_status:
            self._counts, self._next_status_s = counts, time.monotonic() + _STATUS_EVERY_S
        if output.as_json and (has_status or result.decisions or result.warnings or result.error):
            output.print_json(result.to_dict(output.lang), indent=2 if self._is_only_round else None)
        elif not output.as_json:
            if is_first:
                mode = Message("guard_dry_run" if result.is_dry_run else "guard_applying", file=result.audit)
                output.print_line(mode.text(output.lang))
            if has_status:
                self._print([Message("guard_watching", watched=counts[0], running=counts[1]).text(output.lang)])
            for decision in result.decisions:
                self._print(decision.lines(output.lang))
        output.warn([*result.warnings, *([result.error.message] if result.error else [])])
        return True

    def _print(self, lines: list[str]) -> None:
        self._output.print_line(time.strftime("%Y-%m-%d %H:%M:%S  ") + "\n    ".join(lines))
