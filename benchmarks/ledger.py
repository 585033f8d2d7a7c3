"""Times reports on ledgers of two sizes, and a day's ingest into a new ledger and a year-old one."""

import statistics
import sys
import tempfile
from pathlib import Path

from ledger_data import cluster_file
from timing import BIN, Targets, run_in_turns, run_once

NODES = 1250


def filling(ledger: Path, nodes: int, first_day: int, days: int, at_once: int) -> list[str | Path]:
    return [
        sys.executable,
        Path(__file__).with_name("ledger_data.py"),
        ledger,
        *map(str, (nodes, first_day, days, at_once)),
    ]


def reporting(ledger: Path, nodes: int) -> list[str | Path]:
    cluster = ledger.with_suffix(".yaml")
    cluster.write_text(cluster_file(nodes))
    flags: list[str | Path] = ["--cluster", cluster, "--month", "2026-11", "--html", ledger.with_suffix(".html")]
    return [BIN / "goodflops", "report", "--ledger", ledger, *flags]


def main() -> None:
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        old, new, large = (Path(folder) / name for name in ("old", "new", "large"))
        # The last month comes day by day, so that the tables' logs are as long as they ever get.
        for command in (
            filling(old, NODES, -335, 335, 15),
            filling(old, NODES, 0, 30, 1),
            filling(large, 10 * NODES, 0, 30, 2),
        ):
            run_once(command)
        month, tenfold = run_in_turns([reporting(old, NODES), reporting(large, 10 * NODES)], 3)
        days = [[run_once(filling(ledger, NODES, day, 1, 1)).seconds for ledger in (new, old)] for day in range(30, 35)]
    into_new, into_old = map(statistics.median, zip(*days, strict=True))
    targets.check("a month of 10,000 GPUs, seconds", month.seconds, 10, "from a year-old ledger")
    targets.check("a month of 10,000 GPUs, GiB", month.peak_gib, 2, "")
    targets.check("100,000 GPUs over 10,000", tenfold.seconds / month.seconds, 12, f"{tenfold.seconds:.1f} s")
    targets.check("a month of 100,000 GPUs, GiB", tenfold.peak_gib, 2, "")
    targets.check(
        "a day's ingest, year-old over new", into_old / into_new, 2, f"{into_old:.2f} s against {into_new:.2f} s"
    )
    sys.exit(not targets.is_met)


if __name__ == "__main__":
    main()
