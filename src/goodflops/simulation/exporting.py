"""The rules as files for real schedulers. Nothing is applied."""

from pathlib import Path

from goodflops.simulation.for_kubernetes import kueue_files, volcano_files
from goodflops.simulation.for_slurm import slurm_files
from goodflops.simulation.result import Export
from goodflops.spec.cluster import Cluster
from goodflops.spec.files import write_file
from goodflops.spec.messages import Message

_OF_CLASSES = ("elastic_share", "gpu_share", "cancel_after_hours")


def _beyond_all(cluster: Cluster) -> list[str]:
    rules = cluster.simulation
    keys = [key for key in ("prediction", "spare_nodes", "power_caps", "services") if getattr(rules, key)]
    keys += ["shift_to"] * (rules.shift_to != "none") + ["retries"] * (rules.retries is not None)
    return keys + [key for key in _OF_CLASSES if any(getattr(one, key) for one in rules.classes.values())]


def export_rules(cluster: Cluster, policy: str, folder: Path) -> Export:
    export = Export([], {})
    for target, make in (("slurm", slurm_files), ("kueue", kueue_files), ("volcano", volcano_files)):
        files, gaps = make(cluster, policy)
        export.not_expressed[target] = gaps = gaps + [Message(f"gap_{key}") for key in _beyond_all(cluster)]
        notes = "".join(f"# Not expressed: {gap.text()}\n" for gap in gaps)
        for name, text in files.items():
            write_file(folder / name, text + notes * (name == next(iter(files))))
            export.files.append(str(folder / name))
    return export
