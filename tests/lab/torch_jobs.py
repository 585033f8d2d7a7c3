"""Starts real jobs and reads what they publish."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from guarded_slurm import until

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "GOODFLOPS_JOB": "trial"}


def published(folder):
    ranks = [json.loads(file.read_text()) for file in folder.rglob("rank_*.progress.json")]
    return sorted(ranks, key=lambda one: one["rank"])


@contextmanager
def started(command, **settings):
    environment = os.environ | LOOPBACK | settings
    with subprocess.Popen(list(map(str, command)), env=environment, start_new_session=True) as job:
        try:
            yield job
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def record(folder, flags, **settings):
    """Run a job until it has ended, or its living ranks have dumped a stall. Return the folder of the run."""

    def is_over():
        living = [one for one in published(folder) if one["state"] == "running"]
        newest_s = max((one["written_s"] for one in living), default=0)
        living = [one for one in living if one["written_s"] > newest_s - 2.5]
        return job.poll() is not None or (living and all((one["dumped_s"] or 0) > one["advanced_s"] for one in living))

    with started([sys.executable, Path(__file__).with_name("torch_job.py"), folder, *flags.split()], **settings) as job:
        until(is_over)
    return folder / "trial" / "0.0.0"
