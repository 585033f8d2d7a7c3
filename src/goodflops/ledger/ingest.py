"""`goodflops ingest`: live systems and files into the ledger."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from goodflops.connectors.prometheus_api import Access, Prometheus, public_name
from goodflops.ledger import file_sources, live_sources, repairs, wait_intake
from goodflops.ledger.intake import Intake, Tally
from goodflops.ledger.repairs import Forgettable
from goodflops.ledger.window import When, moment_s, zone_of
from goodflops.readers.cluster_file import read_cluster
from goodflops.readers.options import DateOrder, DecimalMark, Progress, ReadOptions
from goodflops.readers.source import Source
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.formats import Language
from goodflops.spec.messages import SCHEMA_VERSION, Message
from goodflops.spec.workspace import open_workspace
from goodflops.statement.result import Clock
from goodflops.store.writer import Counts, open_ledger

USUAL_EVERY_S, _LEAST_EVERY_S = 300, 1
# Jobs come before the logs that name them, and pods before the telemetry that fills their gaps.
_ORDER = (
    "rename",
    "forget",
    "slurm",
    "export",
    "kubernetes",
    "kubernetes_live",
    "kernel_log",
    "training_log",
    "injob",
    "prometheus",
)

Step = tuple[str, str, Callable[[Tally], None]]


@dataclass(frozen=True)
class Ingested:
    """What one pass over the sources gave. `to_dict` is the public view."""

    ledger: str
    sources: list[Tally]

    @property
    def warnings(self) -> list[Message]:
        return [warning for source in self.sources for warning in source.warnings]

    @property
    def errors(self) -> list[GoodflopsError]:
        return [source.error for source in self.sources if source.error]

    def to_dict(self, lang: Language = "en") -> dict[str, Any]:
        """Return what `goodflops ingest --json` prints."""
        return {
            "schema_version": SCHEMA_VERSION,
            "ledger": self.ledger,
            **asdict(sum((source.counts for source in self.sources), Counts())),
            "rejected": sum(source.rejected for source in self.sources),
            "sources": [
                {
                    "name": source.name,
                    "kind": source.kind,
                    **asdict(source.counts),
                    "rejected": source.rejected,
                    "tables": {table: asdict(counts) for table, counts in source.tables.items()},
                    "error": source.error and source.error.to_dict(lang),
                }
                for source in self.sources
            ],
            "warnings": [warning.to_dict(lang) for warning in self.warnings],
        }


def ingest(
    *sources: str | Path,
    ledger: str | Path,
    cluster: str | Path | None = None,
    overrides: Sequence[str] = (),
    start: When = None,
    end: When = None,
    name: str | None = None,
    timezone: str | None = None,
    node: str | None = None,
    job: str | None = None,
    token_file: str | Path | None = None,
    user: str | None = None,
    password_file: str | Path | None = None,
    ca_file: str | Path | None = None,
    tenant: str | None = None,
    fields: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
    time_format: str | None = None,
    decimal: DecimalMark | None = None,
    sheet: str | None = None,
    forget: Forgettable | None = None,
    rename: str | None = None,
    follow: Callable[[Ingested], bool] | None = None,
    every_s: float = USUAL_EVERY_S,
    progress: Progress | None = None,
) -> Ingested:
    """Add files, `slurm:`, `kubernetes:` or a Prometheus URL to a ledger, which is made if need be.

    The arguments are the command's flags. A source that fails does not stop the others: the result's `errors` lists
    why. With `follow`, the live sources are read again every `every_s` for as long as `follow(result)` is true. Raises
    `GoodflopsError` for bad arguments.
    """
    spec = read_cluster(cluster, overrides)
    zone, is_zone_known = zone_of(spec, timezone)
    start_s, end_s = (moment_s(when, flag, Clock(zone)) for when, flag in ((start, "--from"), (end, "--to")))
    if start_s is not None and end_s is not None and end_s <= start_s:
        raise GoodflopsError("empty_window", start=Clock(zone).label(start_s), end=Clock(zone).label(end_s))
    if not (sources or forget or rename):
        raise GoodflopsError("no_sources")
    if follow and end_s is not None:
        raise GoodflopsError("either_or", "--to", other="--follow")
    if not _LEAST_EVERY_S <= every_s <= 86400:
        raise GoodflopsError("out_of_range", "--every", value=every_s, low=_LEAST_EVERY_S, high=86400)
    progress = progress or (lambda name, share: None)
    intake = Intake(Path(ledger), spec, name, start_s, end_s, is_zone_known, progress)
    options = ReadOptions(
        zone, tuple(fields), columns or {}, encoding, date_order, time_format, decimal, sheet, progress
    )
    token, password, ca = (Path(file) if file else None for file in (token_file, password_file, ca_file))
    access = Access(token, user, password, ca, tenant)
    live = [text for text in dict.fromkeys(sources) if isinstance(text, str) and _live_kind(text)]
    folders = [text for text in dict.fromkeys(sources) if text not in live and wait_intake.is_injob_folder(text)]
    waits = [(str(text), "injob", partial(wait_intake.ingest_waits, intake, Path(text))) for text in folders]
    with ExitStack() as stack:
        workspace = stack.enter_context(open_workspace())
        files = [Source(text, workspace, options) for text in dict.fromkeys(sources) if text not in live + folders]
        steps = list(_file_steps(intake, files, node, job))
        kinds = {step[1] for step in steps} | set(map(_live_kind, live))
        needs = {"--node": (node, "kernel_log"), "--job": (job, "training_log")}
        needs |= {f"--{flag.replace('_', '-')}": (value, "prometheus") for flag, value in vars(access).items()}
        for flag, (value, kind) in needs.items():
            if value and kind not in kinds:
                raise GoodflopsError("flag_without_source", flag, kind=Message(f"source_{kind}"))
        if follow and not (live or folders):
            raise GoodflopsError("nothing_to_follow", "--follow")
        for file in files if forget == "leases" else ():
            file_sources.check_if_leases(intake, file)
        open_ledger(intake.folder, create=not (forget or rename))
        steps += [(f"--rename {rename}", "rename", partial(repairs.rename, intake, rename))] if rename else []
        steps += [(f"--forget {forget}", "forget", partial(repairs.forget, intake, forget))] if forget else []
        watcher = stack.enter_context(closing(live_sources.Watcher(every_s))) if follow else None
        while True:
            began_s = time.monotonic()
            result = _run([*steps, *waits, *(_live_step(intake, text, access, watcher) for text in live)], ledger)
            if not (follow and follow(result)):
                return result
            # From now on each source goes on from where it stands.
            steps, intake = [], replace(intake, start_s=None)
            time.sleep(max(0, began_s + every_s - time.monotonic()))


def _live_kind(text: str) -> str | None:
    if re.match(r"(?i)https?://", text):
        return "prometheus"
    if re.match(r"[a-zA-Z][\w+.-]+://", text):
        # The text may hold a password, so it is not repeated.
        raise GoodflopsError("unknown_scheme", value=text.partition("://")[0])
    return {"slurm": "slurm", "kubernetes": "kubernetes_live"}.get(text.partition(":")[0]) if ":" in text else None


def _file_steps(intake: Intake, files: list[Source], node: str | None, job: str | None) -> Iterator[Step]:
    kinds = [file_sources.kind_of(file) for file in files]
    for file, kind in zip(files, kinds, strict=True):
        if kind == "export":
            yield file.name, kind, partial(file_sources.ingest_export, intake, file)
        elif kind == "kernel_log":
            yield file.name, kind, partial(file_sources.ingest_kernel_log, intake, file, node)
        elif kind == "training_log":
            yield file.name, kind, partial(file_sources.ingest_training_log, intake, file, job)
    # Pods need their nodes' labels, which may be in another file.
    if objects := [file for file, kind in zip(files, kinds, strict=True) if kind == "kubernetes"]:
        names = ", ".join(file.name for file in objects)
        yield names, "kubernetes", partial(file_sources.ingest_kubernetes_files, intake, objects)


def _live_step(intake: Intake, text: str, access: Access, watcher: live_sources.Watcher | None) -> Step:
    kind, part = _live_kind(text) or "", text.partition(":")[2] or None

    def from_prometheus(tally: Tally) -> None:
        with Prometheus(text, access) as server:
            live_sources.ingest_prometheus(intake, server, file_sources.kubernetes_name(intake), tally)

    if kind == "slurm":
        return text, kind, partial(live_sources.ingest_slurm, intake, part)
    if kind == "prometheus":
        return public_name(text), kind, from_prometheus
    return text, kind, partial(live_sources.ingest_kubernetes, intake, part, watcher)


def _run(steps: list[Step], ledger: str | Path) -> Ingested:
    tallies = []
    for name, kind, step in sorted(steps, key=lambda step: _ORDER.index(step[1])):
        tallies.append(tally := Tally(name, kind.removesuffix("_live")))
        try:
            step(tally)
        except GoodflopsError as error:
            tally.error = error if error.file else error.at(name)
    return Ingested(str(ledger), tallies)
