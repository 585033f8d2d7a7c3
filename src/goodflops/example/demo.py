"""`goodflops demo`: writes the example's input files, runs the commands on them, and links their pages."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from goodflops.acceptance.accept import accept
from goodflops.billing.bill import bill
from goodflops.diagnosis.diagnose import diagnose
from goodflops.example import delivery, hang
from goodflops.example.exports import slurm_exports
from goodflops.example.workload import simulate_month
from goodflops.ledger.ingest import ingest
from goodflops.ledger.report import Report, report
from goodflops.planning.planner import USUAL_DRAWS, plan_of
from goodflops.simulation.simulate import simulate
from goodflops.spec import hostlist
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.files import write_file
from goodflops.spec.formats import Language
from goodflops.spec.messages import Message
from goodflops.spec.workspace import open_workspace
from goodflops.store.snapshot import read_snapshot
from goodflops.views.billing_page import billing_document
from goodflops.views.diagnosis_page import diagnosis_document
from goodflops.views.document import Document
from goodflops.views.drill_down_pages import findings_document
from goodflops.views.frame import Frame, Link
from goodflops.views.html import MOST_ROWS, render_html
from goodflops.views.plan_page import plan_document
from goodflops.views.record_page import record_document
from goodflops.views.report_page import report_document
from goodflops.views.simulation_page import simulation_document

_SEED, _MONTH = 3, "2026-11"
_SIMULATED_SEEDS = 3
_OF_THE_MONTH = f"--ledger ledger --cluster cluster.yaml --month {_MONTH}"
# In the order of the story. Each works in the demo's folder.
_COMMANDS = {
    "plan": "plan cluster.yaml",
    "accept": "accept contract.yaml delivery --cluster cluster.yaml",
    "index": f"report {_OF_THE_MONTH}",
    "bill": f"bill {_OF_THE_MONTH}",
    "loss": f"report {_OF_THE_MONTH}",
    "simulate": f"simulate {_OF_THE_MONTH} --compare easy --seeds {_SIMULATED_SEEDS}",
    "diagnose": "diagnose dumps --job {job} --nodes '{nodes}' --cluster cluster.yaml --ledger ledger",
}
_OURS = re.compile("(?i)synthetic|合成数据".encode())


def demo(out: str | Path, lang: Language = "en") -> Report:
    """Write a synthetic cluster's files, ledger and linked pages into the folder `out`. Return its month's report."""
    folder = Path(out)
    cluster, ledger = folder / "cluster.yaml", folder / "ledger"
    attempts, outages = simulate_month(_SEED)
    hung = hang.hung_job(attempts)
    job, nodes = str(hung.job_id), hostlist.compress(hung.nodes)
    example, dumps = Path(__file__).with_name("cluster.yaml"), hang.dumps(hung, _SEED)
    texts = {"cluster.yaml": example.read_text(encoding="utf-8")} | slurm_exports(attempts, outages)
    texts |= delivery.contracts(example, lang) | delivery.evidence(_SEED) | dumps
    _refuse_users_files(folder, [*texts, *(f"{page}.html" for page in _COMMANDS)])
    _refuse_edited_files(folder, texts, delivery.contracts(example, "zh" if lang == "en" else "en"))
    for name, text in texts.items():
        write_file(folder / name, text)
    # A hang has lasted until its dumps were saved.
    for name in dumps:
        os.utime(folder / name, (hung.end_s or 0,) * 2)
    exports = folder / "jobs.sacct", folder / "events.txt"
    for error in ingest(*exports, ledger=ledger, cluster=cluster, start=f"{_MONTH}-01", end="2026-12-01").errors:
        raise error
    named = ["name=" + Message("example_name").text(lang)]
    diagnosed = diagnose(folder / "dumps", job=job, nodes=nodes, cluster=cluster, ledger=ledger)
    month = report(ledger=ledger, cluster=cluster, month=_MONTH, overrides=named)
    billed = bill(ledger=ledger, cluster=cluster, month=_MONTH, overrides=named)
    remedy = simulate(
        ledger=ledger, cluster=cluster, month=_MONTH, overrides=named, compare=["easy"], seeds=_SIMULATED_SEEDS
    )
    judged = accept(folder / "contract.yaml", folder / "delivery", cluster=cluster)
    documents = {
        "plan": plan_document(plan_of(cluster, named, None, USUAL_DRAWS, 0), lang, MOST_ROWS),
        "accept": record_document(judged, lang, MOST_ROWS),
        "index": report_document(month, lang, MOST_ROWS),
        "bill": billing_document(billed, lang, MOST_ROWS),
        "loss": findings_document(month.statement, lang),
        "simulate": simulation_document(remedy, lang, MOST_ROWS),
        # That no Slurm here knows the job is no news.
        "diagnose": diagnosis_document(
            replace(diagnosed, warnings=[one for one in diagnosed.warnings if one.code != "job_only_named"]),
            lang,
            MOST_ROWS,
        ),
    }
    for page, document in documents.items():
        write_file(folder / f"{page}.html", _linked(page, document, _COMMANDS[page].format(job=job, nodes=nodes)))
    return month


def _linked(page: str, document: Document, command: str) -> str:
    lang = document.lang
    tabs = tuple(Link(Message(f"story_{name}").text(lang), f"{name}.html", name == page) for name in _COMMANDS)
    following = tabs[(list(_COMMANDS).index(page) + 1) % len(tabs)]
    frame = Frame(
        tabs,
        notice=Message(f"story_about_{page}").text(lang),
        command=f"goodflops {command}",
        onward=Link(Message("story_next", step=following.label).text(lang), following.href),
    )
    return render_html(replace(document, badge=Message("synthetic").text(lang)), frame)


def _refuse_users_files(folder: Path, names: Iterable[str]) -> None:
    """These are also the names that the manual gives to a user's own files."""
    try:
        for path in (folder / name for name in names):
            if path.exists() and not _OURS.search(_start_of(path)):
                raise GoodflopsError("folder_in_use", str(path))
    except OSError as error:
        raise GoodflopsError("cannot_write", str(folder), reason=error.strerror) from None
    if (ledger := folder / "ledger").exists():
        with open_workspace() as workspace:
            if {row.cluster for row in read_snapshot(ledger).rows(workspace, "coverage")} != {"synthetic"}:
                raise GoodflopsError("folder_in_use", str(ledger))


def _refuse_edited_files(folder: Path, *versions: dict[str, str]) -> None:
    """The YAML files serve as templates, and keep their first lines when someone makes them their own."""
    for name in (name for name in versions[0] if name.endswith(".yaml") and (folder / name).exists()):
        if (folder / name).read_bytes().decode(errors="replace") not in (texts.get(name) for texts in versions):
            raise GoodflopsError("folder_in_use", str(folder / name))


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(400)
