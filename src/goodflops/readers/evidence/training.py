"""Step and checkpoint times from the logs of Megatron and torchtitan."""

import re
import statistics
from collections.abc import Iterator

from goodflops.readers.evidence.text import NUMBER, Text
from goodflops.readers.training_log_lines import Clock, Mark, Parser, Step
from goodflops.spec.cluster import UTC
from goodflops.spec.evidence import Trial

_OF_INTEREST = re.compile(
    r"iteration|step|heckpoint|ChildFailed|Killing subprocess|CANCELLED|srun: |world size|Peak flops"
)
_SAVE_TIME = re.compile(rf"Finished saving the checkpoint.*?in ({NUMBER}) seconds")
_LOAD_TIME = re.compile(
    rf"load-checkpoint[ .]*: (?:\([\d.]+, )?({NUMBER})|Finished loading the checkpoint in ({NUMBER}) seconds"
)
_NOTHING_LOADED = re.compile(
    r"Unable to find latest file|will not load any checkpoints|could not find the metadata file"
)
_FEW_STEPS = 20
# Only differences are used, so any day will do for a stamp that has none.
_ANY_DAY_S = 1.78e9


def is_log(text: Text) -> bool:
    return "elapsed time per iteration" in text.text or ("mfu" in text.text and "loss" in text.text)


def _saves(marks: list[Mark]) -> tuple[list[float], int]:
    """Return the times of those that ended, and how many did not."""
    times_s, begun, unfinished = [], None, 0
    for mark in marks:
        if mark.kind == "save" and not (begun and begun.value == mark.value):
            begun, unfinished = mark, unfinished + bool(begun)
        elif mark.kind == "saved" and begun:
            times_s += [mark.time_s - begun.time_s] if mark.time_s and begun.time_s else []
            begun = None
    return [mark.value for mark in marks if mark.kind == "save_timer" and mark.value] or times_s, unfinished + bool(
        begun
    )


def read(text: Text) -> Iterator[Trial]:
    lines = [(number, line[:2000]) for number, line in enumerate(text.lines, 1) if _OF_INTEREST.search(line)]
    events = list(Parser(Clock(UTC, _ANY_DAY_S)).events(line for _, line in lines))
    steps, marks = [one for one in events if isinstance(one, Step)], [one for one in events if isinstance(one, Mark)]
    if not steps:
        return
    trial = Trial(
        "training log", next((number for number, line in lines if "per iteration" in line or "mfu" in line), 1)
    )
    trial.add("training.steps_logged", len(steps))
    later = [step for step in steps if not step.is_first]
    for name, values in (
        ("step_time", [step.step_s for step in later]),
        ("mfu", [step.mfu and 100 * step.mfu for step in later]),
    ):
        if known := [value for value in values if value is not None]:
            trial.add(f"training.{name}_median", statistics.median(known))
    times_s, unfinished = _saves(marks)
    if times_s := [float(found) for found in _SAVE_TIME.findall(text.text)] or times_s:
        trial.add("checkpoint.save_time", max(times_s))
    if times_s or unfinished:
        trial.add("checkpoint.failed_saves", unfinished)
    if unfinished:
        trial.covers = ("checkpoint.save_time",)
        trial.flaw("flaw_save_unfinished", only="checkpoint.save_time")
    for found in () if _NOTHING_LOADED.search(text.text) else _LOAD_TIME.finditer(text.text):
        trial.add("checkpoint.load_time", float(found[2] or float(found[1]) / 1e3), text.line_at(found.start()))
    if len(steps) < _FEW_STEPS:
        trial.caution("thin_few_steps", count=len(steps))
    if any(mark.kind == "died" for mark in marks):
        trial.caution("thin_job_died")
    yield trial
