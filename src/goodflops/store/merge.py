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
    if not table.key:
        return _whole(workspace, state, table)
    date = _date_sql(table)
    extras = f"({', '.join(table.key)}, 0) AS row_key, ({', '.join(table.merit)}, 0) AS merit, {date} AS date"
    content = f"hash({', '.join(table.columns)})" if table.is_correctable else "0"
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
        CREATE OR REPLACE TABLE rivals AS SELECT row_key, merit, date, {content} AS old_content FROM stored
        SEMI JOIN offered USING (row_key);
        DELETE FROM offered USING rivals WHERE offered.row_key = rivals.row_key
            AND (offered.merit < rivals.merit OR (offered.merit = rivals.merit AND {content} = old_content));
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


def _whole(workspace: Workspace, state: Snapshot, table: Table) -> Change:
    new, old = f"FROM new_{table.name}", f"FROM {state.relation(table.name)}"
    offered, fresh, gone = (
        workspace.rows(f"SELECT count(*) FROM ({rows})")[0][0]
        for rows in (new, f"{new} EXCEPT ALL {old}", f"{old} EXCEPT ALL {new}")
    )
    return Change(max(fresh - gone, 0), gone, offered - fresh, [""] * bool(fresh or gone), new)


def plan_rewrite(workspace: Workspace, state: Snapshot, table: Table, where: str, instead: str) -> Change:
    """Put the rows of the query `instead` in place of those that it finds in the table `chosen`."""
    stored, date = state.relation(table.name), _date_sql(table)
    workspace.db.execute(f"CREATE OR REPLACE TABLE chosen AS FROM {stored} WHERE {where}")
    dates = [day for (day,) in workspace.rows(f"SELECT DISTINCT ({date})::VARCHAR FROM chosen")]
    rows = f"""
        SELECT *{f", {date} AS date" * bool(table.dated_by)}
        FROM (FROM {stored} WHERE ({where}) IS NOT TRUE UNION ALL FROM ({instead}))
        WHERE list_contains({dates}::DATE[], {date})"""
    return Change(0, workspace.rows("SELECT count(*) FROM chosen")[0][0], 0, dates, rows)


def _date_sql(table: Table) -> str:
    return f"make_timestamp(({table.dated_by} * 1e6)::BIGINT)::DATE" if table.dated_by else "DATE '1970-01-01'"
