"""goodflops accept"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from goodflops.cli.options import Html, Json, Lang, Overrides, help_text, option
from goodflops.cli.output import EXIT_BAD_NEWS, EXIT_CANNOT_TELL, Output, refuse_to_overwrite, reporting
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.formats import printable
from goodflops.spec.messages import Message

if TYPE_CHECKING:
    from goodflops.acceptance.result import Acceptance

EXAMPLE = "goodflops accept examples/accept/contract.yaml examples/accept/delivery --out record"
_STATUS = {"pass": 0, "fail": EXIT_BAD_NEWS, "insufficient": EXIT_CANNOT_TELL}


def _refuse(flag: str, others: dict[str, object]) -> None:
    if other := next((name for name, value in others.items() if value), None):
        raise GoodflopsError("either_or", flag, other=other)


def _draft(output: Output, target: Path | None, cluster: Path | None, overrides: list[str], pool: str | None) -> None:
    from goodflops.acceptance.drafting import draft_contract

    if target and target.exists():
        raise GoodflopsError("file_exists_already", str(target))
    draft = draft_contract(cluster, overrides=overrides, pool=pool)
    if target:
        output.save(target, draft.to_yaml(output.lang))
        output.tell(Message("wrote", file=target).text(output.lang))
    if output.as_json:
        output.print_json(draft.to_dict(output.lang))
    elif not target:
        output.print_line(draft.to_yaml(output.lang).rstrip())
    output.warn(draft.warnings)


def _check(output: Output, record: Path, evidence: list[str]) -> int:
    from goodflops.acceptance.checking import check_record

    found = check_record(record, *evidence)
    lines = [
        Message(f"check_{kind}", file=name) for kind in ("changed", "missing", "added") for name in getattr(found, kind)
    ]
    if output.as_json:
        output.print_json(found.to_dict(output.lang))
    else:
        for line in lines or [Message("check_intact", count=found.files, digest=found.digest)]:
            output.print_line(printable(line.text(output.lang)))
    return 0 if found.is_intact else EXIT_BAD_NEWS


def _write_record(output: Output, result: "Acceptance", evidence: list[str], folder: Path) -> None:
    from goodflops.acceptance.checking import MANIFEST, manifest_of
    from goodflops.views import html
    from goodflops.views.record_page import record_document
    from goodflops.views.record_workbook import record_workbook

    for lang in ("en", "zh"):
        document = record_document(result, lang, html.MOST_ROWS)
        output.save(folder / f"record.{lang}.html", html.render_html(document))
        output.save(folder / f"record.{lang}.xlsx", record_workbook(document))
    output.save(folder / MANIFEST, manifest_of(result, evidence, folder))


def run(
    contract: Annotated[Path | None, typer.Argument(metavar="CONTRACT", help=help_text("accept_contract"))] = None,
    evidence: Annotated[
        list[str] | None, typer.Argument(metavar="EVIDENCE...", help=help_text("evidence_paths"))
    ] = None,
    cluster: Annotated[Path | None, option("cluster", "FILE")] = None,
    ledger: Annotated[Path | None, option("ledger", "DIR", "accept_ledger")] = None,
    start: Annotated[str | None, option("from", "TIME")] = None,
    end: Annotated[str | None, option("to", "TIME")] = None,
    month: Annotated[str | None, option("month", "MONTH")] = None,
    out: Annotated[Path | None, option("out", "DIR", "accept_out")] = None,
    draft: Annotated[bool, option("draft", topic="accept_draft")] = False,
    pool: Annotated[str | None, option("pool", "NAME")] = None,
    check: Annotated[bool, option("check", topic="accept_check")] = False,
    html: Html = None,
    overrides: Overrides = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        paths, of_judging = (
            evidence or [],
            {"--ledger": ledger, "--from": start, "--to": end, "--month": month, "--out": out, "--html": html},
        )
        if draft:
            _refuse("--draft", of_judging | {"--check": check, "EVIDENCE": paths})
            _draft(output, contract, cluster, overrides or [], pool)
            return
        if pool:
            raise GoodflopsError("needs_key", "--pool", other="--draft")
        if contract is None:
            raise GoodflopsError("no_contract_given")
        if check:
            _refuse("--check", of_judging | {"--cluster": cluster, "--set": overrides})
            status = _check(output, contract, paths)
        else:
            from goodflops.acceptance.accept import accept
            from goodflops.views import html as pages
            from goodflops.views.record_page import record_document

            refuse_to_overwrite([contract, cluster, *paths], html)
            if out and any(Path(path).resolve() == out.resolve() for path in paths):
                raise GoodflopsError("record_among_evidence", str(out))
            result = accept(
                contract,
                *paths,
                cluster=cluster,
                overrides=overrides or (),
                ledger=ledger,
                start=start,
                end=end,
                month=month,
                without=out,
            )
            if out:
                _write_record(output, result, paths, out)
            output.show(result, lambda rows: record_document(result, output.lang, rows, rows == pages.MOST_ROWS), html)
            status = _STATUS[result.verdict]
    raise typer.Exit(status)
