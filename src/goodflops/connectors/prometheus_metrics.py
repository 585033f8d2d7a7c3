"""The table of metric names: the built-in ones, and the cluster file's."""

import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from goodflops.spec.telemetry import Metric, Telemetry


class Known(NamedTuple):
    name: str
    role: str
    scale: float
    # Of the samples as they are exported.
    low: float
    high: float
    selector: str


@cache
def _built_in() -> dict[str, Metric]:
    table = {}
    for name, keys in tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")).items():
        names = [name, *keys.pop("aliases", [])]
        # Some collectors write the colon as an underscore.
        for alias in names + [one.replace(":", "_") for one in names]:
            table[alias] = Metric.model_validate(keys)
    return table


def metric_table(telemetry: Telemetry) -> list[Known]:
    """Return the metrics, the most preferred first."""
    table = dict(_built_in())
    for name, metric in telemetry.metrics.items():
        # Changing the range of a built-in metric must not lose its scale.
        is_change = name in table and table[name].role == metric.role
        table[name] = table[name].model_copy(update=metric.model_dump(exclude_unset=True)) if is_change else metric
    return [
        Known(name, one.role, one.scale, one.valid_range[0] / one.scale, one.valid_range[1] / one.scale, one.selector)
        for name, one in sorted(table.items(), key=lambda item: item[1].preference)
        if one.role != "ignore"
    ]
