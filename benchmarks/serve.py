"""Ten users page through a year of 10,000 GPUs with no pause, first in peace and then while a day is ingested."""

import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from ledger import NODES, filling
from ledger_data import cluster_file
from timing import BIN, Targets, run_once

USERS, PAGES_EACH = 10, 60
YEAR = {"from": "2025-12-01"}
MONTHS = ["2025-12", *(f"2026-{month:02}" for month in range(1, 12))]


def pages(rng: random.Random, jobs: list[str]) -> list[tuple[str, dict[str, str]]]:
    """Half of the periods are the whole year. Nearly every team, job, node and plan is asked for only once."""
    chosen = []
    for _ in range(PAGES_EACH):
        period = rng.choice([YEAR, {"month": rng.choice(MONTHS)}])
        path, query = rng.choice(
            [
                *((path, period) for path in ("", "findings", "nodes", "incidents", "actuals")),
                ("team", period | {"name": f"team{rng.randrange(60):02}"}),
                ("job", YEAR | {"id": rng.choice(jobs)}),
                ("node", period | {"name": f"gpu{rng.randrange(NODES):05}"}),
                ("margins", {"month": rng.choice(MONTHS)}),
                ("plan", {"sales.price_per_gpu_hour": f"{rng.uniform(10, 20):.2f}"}),
            ]
        )
        chosen.append((path, query | {"lang": rng.choice(["en", "zh"])}))
    return chosen


def load(targets: Targets, name: str, url: str, jobs: list[str], seed: int) -> None:
    def browse(user: int) -> list[tuple[str, float, int]]:
        timed = []
        with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
            for path, query in pages(random.Random(seed + user), jobs):
                started = time.perf_counter()
                status = client.get(path, params=query).status_code
                timed.append((path, time.perf_counter() - started, status))
        return timed

    with ThreadPoolExecutor(USERS) as pool:
        timed = [one for some in pool.map(browse, range(USERS)) for one in some]
    seconds, by_page = [one[1] for one in timed], defaultdict(list)
    for path, taken, _ in timed:
        by_page[path or "statement"].append(taken)
    detail = f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s"
    targets.check(f"p95 {name}, seconds", statistics.quantiles(seconds, n=20)[-1], 1, detail)
    targets.check(f"answers but 200 {name}", sum(one[2] != 200 for one in timed), 0, f"of {len(timed)}")
    print(
        "       medians:", ", ".join(f"{path} {statistics.median(some):.2f}" for path, some in sorted(by_page.items()))
    )


def main() -> None:
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        targets.check(
            "the demo, seconds", run_once([BIN / "goodflops", "demo", "--out", Path(scratch) / "demo"]).seconds, 30, ""
        )
        ledger, cluster = Path(scratch) / "ledger", Path(scratch) / "cluster.yaml"
        # A ledger of an earlier run, as the argument, saves minutes.
        if sys.argv[1:]:
            shutil.copytree(sys.argv[1], ledger)
        else:
            run_once(filling(ledger, NODES, -335, 364, 15))
        cluster.write_text(cluster_file(NODES).replace("hour: 16", "hour: 16, sold_share: 70%"))
        command = [BIN / "goodflops", "serve", "--ledger", ledger, "--cluster", cluster, "--port", "0", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                url, started = json.loads(server.stdout.readline())["url"], time.perf_counter()
                client = httpx.Client(base_url=url, trust_env=False, timeout=120)
                for name, query in (("the last month", {"month": MONTHS[-1]}), ("the year", YEAR)):
                    while client.get("api/findings", params=query).status_code == 202:
                        pass
                    print(f"       {name} is ready {time.perf_counter() - started:.0f} s after the start", flush=True)
                while not re.search(r"(?m)^goodflops_periods_unfinished 0", client.get("metrics").text):
                    time.sleep(1)
                print(f"       all 25 periods are, after {time.perf_counter() - started:.0f} s", flush=True)
                teams = (client.get("api/team", params=YEAR | {"name": f"team{n:02}"}).json() for n in range(20))
                jobs = [job["job"] for team in teams for job in team["jobs"]]
                load(targets, "in peace", url, jobs, 0)
                with subprocess.Popen(filling(ledger, NODES, 29, 1, 1)):
                    load(targets, "during an ingest", url, jobs, 100)
                peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
                print(f"       the server itself took up to {int(peak[1]) / 2**20:.2f} GiB")
            finally:
                server.terminate()
    sys.exit(not targets.is_met)


if __name__ == "__main__":
    main()
