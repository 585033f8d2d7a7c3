"""Times whole processes, and holds each figure to its target."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gib: float
    cpu_seconds: float
    output: bytes = b""


def run_once(command: list[str | Path], status: int = 0) -> Run:
    started = time.perf_counter()
    with tempfile.TemporaryFile() as errors, tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, outcome, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(outcome)
        if process.returncode != status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode()}")
        seconds, peak_gib = (
            time.perf_counter() - started,
            usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20),
        )
        output.seek(0)
        return Run(seconds, peak_gib, usage.ru_utime + usage.ru_stime, output.read())


def run_in_turns(commands: list[list[str | Path]], repeats: int, status: int = 0) -> list[Run]:
    """Return each command's median time and highest memory. Taking turns spreads any noise over all of them."""
    rounds = [[run_once(command, status) for command in commands] for _ in range(repeats)]
    return [
        Run(
            statistics.median(run.seconds for run in runs),
            max(run.peak_gib for run in runs),
            statistics.median(run.cpu_seconds for run in runs),
            runs[0].output,
        )
        for runs in zip(*rounds, strict=True)
    ]


def tree_peak_gib(command: list[str | Path]) -> float:
    """Of a process and its children together, with shared pages counted once. Linux only."""
    peak_kib = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, TypeError):
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in [process.pid, *children])
                peak_kib = max(peak_kib, sum(int(re.search(r"Pss: +(\d+)", text)[1]) for text in texts))
            time.sleep(0.02)
    return peak_kib / 2**20


class Targets:
    is_met = True

    def check(self, what: str, value: float, limit: float, detail: str, at_least: bool = False) -> None:
        is_met = value >= limit if at_least else value <= limit
        self.is_met &= is_met
        target = f"{'>=' if at_least else '<='} {limit:g}"
        print(f"{'met   ' if is_met else 'MISSED'} {what:<46} {value:7.2f} {target:<7} {detail}", flush=True)
