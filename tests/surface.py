"""The public surface is listed in `data/public-surface.txt`. A line there is a promise, and never goes."""

import os
from pathlib import Path

LISTED = Path(__file__).parent / "data" / "public-surface.txt"
# The keys of these are users' names, or depend on the input.
_OPEN_MAPS = ("by_", "per_100", "pools", "sites", "classes", "services", "unknown", "versions", "tables", "conditions")
_OPEN_MAPS += ("values", "assumed", "basis", "audit", "figures", "changes", "pauses", "xid_incidents", "coverage")


def json_keys(name, value, depth=3, path=""):
    if isinstance(value, list):
        return {key for item in value for key in json_keys(name, item, depth, path)}
    found = set()
    for key, item in value.items() if isinstance(value, dict) and depth else ():
        found.add(f"{name} {path}{key}")
        if not (key.startswith(_OPEN_MAPS) and (isinstance(item, dict) or key == "audit")):
            found |= json_keys(name, item, depth - 1, f"{path}{key}.")
    return found


def assert_frozen(kind, found):
    listed, lines = LISTED.read_text(encoding="utf-8").splitlines(), {f"{kind} {line}" for line in found}
    promised = {line for line in listed if line.startswith(f"{kind} ")}
    assert sorted(promised - lines) == [], "These were public, and must keep working"
    if os.environ.get("GOODFLOPS_MAKE_PUBLIC"):
        LISTED.write_text("\n".join(sorted({*listed, *lines})) + "\n", encoding="utf-8")
    else:
        assert sorted(lines - promised) == [], "To promise these for good, run this test with GOODFLOPS_MAKE_PUBLIC=1"
