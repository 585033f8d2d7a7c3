"""A table of training or inference runs: one row for each, with its model's shape, its layout and what was measured."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic

from goodflops.readers.roles import folded
from goodflops.readers.small_table import read_small_table, settle_decimals
from goodflops.spec import fields
from goodflops.spec.architecture import Architecture
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.fields import Model, Rate, Section, Text
from goodflops.spec.infrastructure import Gigabits
from goodflops.spec.messages import Message
from goodflops.spec.workloads import Inference, JobKind, Training
from goodflops.spec.yaml_file import YamlFile

_JOB_COLUMNS: dict[type, str] = {
    Training: "gpus seq global_batch micro_batch precision tp pp vp cp ep dp stage_layers dp_sharding recompute "
    "seq_parallel tp_overlap flash_attention lora",
    Inference: "gpus tp input_len output_len precision kv_precision mode concurrency",
}
_REQUIRED: dict[type, tuple[str, ...]] = {
    Training: ("gpu", "gpus", "seq"),
    Inference: ("gpu", "gpus", "input_len", "output_len"),
}
_REMARKS = "framework engine year measured derived ref note tflops_per_gpu flops_convention"
_TEXT_COLUMNS = ("id", "source", "model", *_REMARKS.split())
_LIKE_PRECISIONS = dict.fromkeys(("mxfp8", "fp8mx", "fp8cs", "int8"), "fp8")
_LIKE_PRECISIONS |= dict.fromkeys(("mxfp4", "nvfp4", "int4"), "fp4")
_EMPTY = {"", "-", "/", "n/a", "na", "nan", "null", "\\n"}


class Facts(Section):
    """The cells that are neither shape nor layout."""

    id: Text | None = None
    source: Text | None = None
    model: Text | None = None
    gpu: Text
    attention: Annotated[str, fields.keyword("mha", "gqa", "mqa", "mla")] | None = None
    nic_gbps_per_gpu: Gigabits | None = None
    step_time_s: Rate | None = None
    tokens_per_s_per_gpu: Rate | None = None
    peak_mem_gib: Rate | None = None
    output_tokens_per_s: Rate | None = None
    ttft_ms: Rate | None = None
    tpot_ms: Rate | None = None
    latency_s: Rate | None = None


@dataclass(frozen=True)
class Run(Generic[JobKind]):
    file: str
    line: int
    facts: Facts
    shape: dict[str, str]
    job: JobKind

    @property
    def id(self) -> str:
        return self.facts.id or str(self.line)


def validated_row(section: type[Model], cells: dict[str, Any], file: str, line: int) -> Model:
    lines: dict[tuple[str | int, ...], int] = {(key,): line for key in section.model_fields}
    return fields.validated(section, YamlFile(file, cells, lines))


def read_runs(path: Path, kind: type[JobKind]) -> tuple[list[Run[JobKind]], list[Message]]:
    job_keys, shape_keys = _JOB_COLUMNS[kind].split(), Architecture.model_fields.keys() - {"source"}
    known = {folded(key): key for key in (*job_keys, *shape_keys, *Facts.model_fields, *_REMARKS.split())}
    table, rows = read_small_table(path, known.values(), "not_a_runs_table")
    for bad in table.rejected.first:
        raise GoodflopsError("run_unreadable", bad.file, bad.line, reason=bad.reason)
    keys = [known.get(folded(name)) for name in table.header]
    if missing := [key for key in _REQUIRED[kind] if key not in keys]:
        raise GoodflopsError("runs_lack_columns", str(path), table.header_line, columns=missing)
    for key in filter(None, keys):
        if keys.count(key) > 1:
            raise GoodflopsError("runs_column_twice", str(path), table.header_line, column=key)
    numbers = [index for index, key in enumerate(keys, 1) if key not in (None, "stage_layers", *_TEXT_COLUMNS)]
    settle_decimals(table, rows, numbers)
    runs = []
    for line, *texts in rows:
        given = ((key, (text or "").strip()) for key, text in zip(keys, texts, strict=True))
        cells = {key: text for key, text in given if key and text.lower() not in _EMPTY}
        # Tables that were joined repeat their header.
        if folded(cells.get("gpus", "")) == "gpus":
            continue
        for key in _REQUIRED[kind]:
            if key not in cells:
                raise GoodflopsError("run_cell_empty", str(path), line, column=key)
        for key in cells.keys() & {"precision", "kv_precision"}:
            cells[key] = _LIKE_PRECISIONS.get(folded(cells[key]), cells[key])
        if "concurrency" not in cells and folded(cells.get("mode", "")) in ("fixedbatch", "closedloop"):
            raise GoodflopsError("run_cell_empty", str(path), line, column="concurrency")
        facts = validated_row(Facts, {key: cells.get(key) for key in Facts.model_fields}, str(path), line)
        job = validated_row(kind, {key: cells.get(key) for key in job_keys} | {"model": "-"}, str(path), line)
        runs.append(Run(str(path), line, facts, {key: cells[key] for key in shape_keys & cells.keys()}, job))
    if not runs:
        raise GoodflopsError("no_runs", str(path))
    unknown = [name for name, key in zip(table.header, keys, strict=True) if name and not key]
    return runs, [*table.warnings, *[Message("runs_columns_ignored", columns=unknown)] * bool(unknown)]
