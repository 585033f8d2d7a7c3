"""Times a month's bills for 200 tenants and 525,000 jobs, with every file written."""

import sys
import tempfile
from pathlib import Path

from ledger import NODES, filling
from ledger_data import cluster_file
from timing import BIN, Targets, run_in_turns, run_once

TENANTS, USERS, LEASED_NODES = 200, 800, 100


def terms() -> str:
    rules = (
        f'    - {{user: "{", ".join(f"u{user:04}" for user in range(one, USERS, TENANTS))}", tenant: t{one}}}'
        for one in range(TENANTS)
    )
    own = (
        "{in_house: yes}",
        "{commitment: {gpu_hours: 5000, price_per_gpu_hour: 12, start: 2026-01-01}}",
        "{prices: {price_per_gpu_hour: 14, start: 2026-11-16}, discount: 5%}",
        "{payments: {date: 2026-11-02, amount: 20万}, vouchers: {amount: 1万, start: 2026-11-01}}",
    )
    tenants = (f"  t{one}: {own[one % len(own)]}" for one in range(TENANTS))
    billing = (
        "billing:",
        "  service_level: {availability: 99.9%, counts: drained}",
        "  spread_idle: by_hours",
        "  rules:",
    )
    return "\n".join(["tax: {vat_on_sales: {rate: 6%, included: yes}}", *billing, *rules, "tenants:", *tenants, ""])


def main() -> None:
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        ledger, cluster, leases = (Path(folder) / name for name in ("ledger", "cluster.yaml", "leases.csv"))
        run_once(filling(ledger, NODES, -1, 31, 4))
        cluster.write_text(cluster_file(NODES) + terms())
        rows = (
            f"t{node + 1},gpu[{node:05}-{node + 9:05}],2026-11-10,2026-12-31,70000"
            for node in range(0, LEASED_NODES, 10)
        )
        leases.write_text("\n".join(["tenant,nodes,start,end,price_per_node_month", *rows]))
        run_once([BIN / "goodflops", "ingest", leases, "--ledger", ledger])
        flags: list[str | Path] = ["--ledger", ledger, "--cluster", cluster, "--month", "2026-11"]
        commands = [
            [BIN / "goodflops", "bill", *flags, "--out", Path(folder) / "bills"],
            [BIN / "goodflops", "report", *flags],
        ]
        billed, reported = run_in_turns(commands, 3)
    targets.check(
        "a month's bills, seconds", billed.seconds, 60, f"{billed.seconds / reported.seconds:.1f} times its report"
    )
    targets.check("a month's bills, GiB", billed.peak_gib, 2, "")
    sys.exit(not targets.is_met)


if __name__ == "__main__":
    main()
