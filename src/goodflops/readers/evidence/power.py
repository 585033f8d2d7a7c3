"""A server's draw, from ipmitool or Redfish."""

import re
from collections.abc import Iterator
from typing import Any

from goodflops.readers.evidence.text import NUMBER, Text, number
from goodflops.spec.evidence import Trial

_START = re.compile("Instantaneous power reading")


def _trial(tool: str, line: int, now_w: float | None, average_w: float | None, window_s: float | None) -> Trial:
    trial = Trial(tool, line, ("power.",))
    trial.note(seconds=window_s)
    trial.caution("thin_one_reading")
    for name, watts in (("power.node", now_w), ("power.node_avg", average_w)):
        if watts is not None:
            trial.add(name, float(watts))
    if not now_w:
        trial.flaw("flaw_no_reading")
    return trial


def read_ipmitool(text: Text) -> Iterator[Trial]:
    for part, at in text.parts(_START):
        values = (
            number(rf"{label}: +({NUMBER}) {unit}", part)
            for label, unit in (
                ("power reading", "Watts"),
                ("over sample period", "Watts"),
                ("Sampling period", "Seconds"),
            )
        )
        trial = _trial("ipmitool", text.line_at(at), *values)
        if "deactivated" in part:
            trial.flaw("flaw_no_reading")
        yield trial


def read_redfish(document: Any, line: int, file: str) -> Iterator[Trial]:
    if not isinstance(document, dict):
        return
    controls = document.get("PowerControl") or [document]
    # The first is the whole server; any others are its parts.
    for control in [
        one for one in (controls if isinstance(controls, list) else [controls]) if "PowerConsumedWatts" in one
    ][:1]:
        window = control.get("PowerMetrics") or {}
        yield _trial(
            "redfish",
            line,
            control["PowerConsumedWatts"],
            window.get("AverageConsumedWatts"),
            window.get("IntervalInMin") and 60 * window["IntervalInMin"],
        )
    if isinstance(reading := document.get("PowerWatts"), dict):
        yield _trial("redfish", line, reading.get("Reading"), None, None)
