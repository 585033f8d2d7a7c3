"""Which job and run this process belongs to, and where it writes."""

from __future__ import annotations

import os
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_NAMESPACE_FILE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"


class Place(NamedTuple):
    job: str
    run: str
    host: str
    folder: Path


def find_place(root: str | None) -> Place:
    """All ranks must come to the same folder without a word to each other."""
    setting = os.environ.get
    address = "-".join(filter(None, (setting("MASTER_ADDR"), setting("MASTER_PORT"))))
    name = setting("SLURM_JOB_ID") or setting("GOODFLOPS_JOB") or address or "job"
    job = name
    # As the ledger names it.
    with suppress(OSError):
        job = name if setting("SLURM_JOB_ID") else f"{Path(_NAMESPACE_FILE).read_text().strip()}/{name}"
    counts = ("SLURM_RESTART_COUNT", "SLURM_STEP_ID", "TORCHELASTIC_RESTART_COUNT")
    run = ".".join(setting(name, "0") for name in counts)
    base = Path(root or setting("GOODFLOPS_INJOB_DIR") or "~/.cache/goodflops/jobs").expanduser()
    return Place(job, run, _host(), base / folder_name(name) / folder_name(run))


def _host() -> str:
    # Outside a step, the variable may have been carried over from the batch node, as mpirun does.
    is_own = "SLURM_STEP_ID" in os.environ or os.environ.get("SLURM_JOB_NUM_NODES") == "1"
    is_passed_on = "OMPI_COMM_WORLD_RANK" in os.environ and os.environ.get("SLURM_JOB_NUM_NODES") != "1"
    return (is_own and not is_passed_on and os.environ.get("SLURMD_NODENAME")) or socket.gethostname()


def folder_name(text: str) -> str:
    return re.sub(r"^\.|[^\w.+-]", "_", text)


def write_whole(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}")
    try:
        draft.write_bytes(data)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(data)
    draft.replace(path)
