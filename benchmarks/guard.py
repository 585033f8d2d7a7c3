"""Freezes a rank of a real job under the lab's Slurm, and times guard. Also times a job with and without injob."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Targets

sys.path.append(str(Path(__file__).parents[1] / "tests" / "lab"))
from guarded_slurm import Training, drained_nodes, guarding, run, until
from services import running

REPEATS = 3
# The monitor is stopped and started by turns in one process, since two runs differ by more than 1% anyway.
COSTED_JOB = """
import statistics, sys, threading, time, torch, torch.distributed as dist
from goodflops import injob
from goodflops.injob.monitor import Monitor

is_on, look = threading.Event(), Monitor._look
Monitor._look = lambda *arguments: is_on.wait() and look(*arguments)
injob.start(sys.argv[1])
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
weights = torch.randn(64, 64)

def step_s(switch):
    switch()
    began_s, steps = time.perf_counter(), 0
    while time.perf_counter() < began_s + 0.5:
        for _ in range(1000):
            weights @ weights
        dist.all_reduce(torch.ones(1))
        steps += 1
    return (time.perf_counter() - began_s) / steps

ratios = []
for _ in range(100):
    without, on, still_on, off_again = map(step_s, (is_on.clear, is_on.set, is_on.set, is_on.clear))
    ratios.append((on + still_on) / (without + off_again))
(thread,) = (one for one in threading.enumerate() if one.name == "goodflops.injob")
own_s = time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
print(statistics.fmean(ratios) - 1, 2 * statistics.stdev(ratios) / len(ratios) ** 0.5, own_s / len(ratios))
is_on.set()
"""


def recover(folder: Path) -> tuple[float, float]:
    """Return the seconds from the fault to the decision, and to the first step after it."""
    job = Training(folder / "job", "--steps=5000")
    with guarding(folder, "--apply") as decisions:
        job.find_rhythm()
        until(lambda: 3 <= job.steps()[-1][0] % 20 <= 8)
        frozen_s = job.freeze(1)
        decided_s, resumed_s = until(decisions)[0]["time_s"], until(job.first_step_again)[2]
    run("scancel", job.id)
    until(lambda: not run("squeue", "-h"))
    for node in drained_nodes():
        run("scontrol", "update", f"nodename={node}", "state=resume")
    return decided_s - frozen_s, resumed_s - frozen_s


def main() -> None:
    targets = Targets()
    with tempfile.TemporaryDirectory() as root:
        with running("slurm", SLURM_LAB_PORT="16860") as (environment, _):
            os.environ |= environment
            decided_s, resumed_s = zip(*(recover(Path(root) / str(turn)) for turn in range(REPEATS)), strict=True)
        os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        slower, reach, own = map(float, subprocess.check_output([sys.executable, "-c", COSTED_JOB, root]).split())
    for what, times_s, limit_s in (("decision", decided_s, 15), ("resumed training", resumed_s, 60)):
        targets.check(
            f"fault to {what}, longest seconds", max(times_s), limit_s, f"median {statistics.median(times_s):.1f}"
        )
    # The thread can hold the job up only while it runs. Step times are too noisy on a shared machine to show 1%.
    targets.check("injob's thread, % of one core", 100 * own, 1, f"step time {slower:+.1%} ± {reach:.1%}")
    sys.exit(not targets.is_met)


if __name__ == "__main__":
    main()
