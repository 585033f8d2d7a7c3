"""Works out which rows a commit adds and replaces. The same records twice change nothing."""

from dataclasses import dataclass

from goodflops.spec.workspace import Workspace
from goodflops.store.snapshot import Snapshot
from goodflops.store.tables import Table


@dataclass(frozen=True)
class Change:
    added: int
    updated: int
    unchanged: int
    # The partitions to write anew, and the SQL of their rows.
    dates: list[str]
    rows: str


def plan_change(workspace: Workspace, state: Snapshot, table: Table) -> Change:
    name, db = table.name, workspace.db
    date = f"make_timestamp(({table.dated_by} * 1e6)::BIGINT)::DATE" if table.dated_by else "DATE '1970-01-01'"
    extras = f"({', '.join(table.key)}, 0) AS row_key, ({', '.join(table.merit)}, 0) AS merit, {date} AS date"
    first_s, last_s = -float("inf"), float("inf")
    if table.dated_by:
        first_s, last_s = workspace.row(
            f"SELECT min({table.dated_from or table.dated_by}), max({table.dated_by}) FROM new_{name}"
        )
    stored = state.relation(name, first_s, float("inf") if table.dated_from else last_s)
    offered = workspace.row(f"SELECT count(*) FROM new_{name}")[0]
    db.execute(f"CREATE OR REPLACE VIEW stored AS SELECT *, {extras} FROM {stored}")
    if table.prepared_by:
        workspace.run_script(__file__, table.prepared_by)
    db.execute(f"""
        CREATE OR REPLACE TABLE offered AS SELECT *, {extras} FROM new_{name}
        QUALIFY row_number() OVER (PARTITION BY row_key ORDER BY merit DESC, new_{name}) = 1;
        CREATE OR REPLACE TABLE rivals AS SELECT row_key, merit, date FROM stored SEMI JOIN offered USING (row_key);
        DELETE FROM offered USING rivals WHERE offered.row_key = rivals.row_key AND offered.merit <= rivals.merit;
        CREATE OR REPLACE TABLE replaced AS SELECT row_key, date FROM rivals SEMI JOIN offered USING (row_key)""")
    if table.superseded_by:
        workspace.run_script(__file__, table.superseded_by)
    kept, replaced = workspace.row("SELECT (SELECT count(*) FROM offered), count(DISTINCT row_key) FROM replaced")
    dates = [
        day for (day,) in workspace.rows("SELECT date::VARCHAR FROM offered UNION SELECT date::VARCHAR FROM replaced")
    ]
    files = [path for day, some in state.files(name).items() if day in dates or not day for path in some]
    columns = ", ".join([*table.columns, *["date"] * bool(table.dated_by)])
    rows = f"""
        SELECT {columns} FROM (SELECT *, {extras} FROM {state.read(name, files)}) ANTI JOIN replaced USING (row_key)
        UNION ALL SELECT {columns} FROM offered ORDER BY {table.dated_by or "start_s"}"""
    updated = min(kept, replaced)
    return Change(kept - updated, updated, max(0, offered - kept), dates, rows)
