"""Refuses records that the ledger already holds in another guise, since they would count twice."""

from goodflops.spec.errors import GoodflopsError
from goodflops.spec.workspace import Workspace
from goodflops.store.snapshot import Snapshot

_DAY_S = 86400
_SHIFTED = f"abs(new.start_s - old.start_s) BETWEEN 1800 AND {_DAY_S} AND (new.start_s - old.start_s) % 900 = 0"
_SAME_LENGTH = "new.end_s - new.start_s = old.end_s - old.start_s"
_SHARE_TO_REFUSE = 0.5


def refuse_twins(state: Snapshot, workspace: Workspace, is_from_a_file: bool) -> None:
    count, first_s = workspace.row("SELECT count(start_s), min(start_s) FROM new_attempts")
    if count:
        pairs = f"""FROM new_attempts AS new JOIN {state.relation("attempts", first_s - _DAY_S)} AS old
            ON coalesce(new.job_id, new.raw_id) = coalesce(old.job_id, old.raw_id)
            AND coalesce(new.nodes = old.nodes, true) AND coalesce(new.pod = old.pod, true)"""
        same = "new.start_s = old.start_s AND coalesce(new.submit_s = old.submit_s, true)"
        is_run = "(new.nodes = old.nodes OR new.end_s = old.end_s)"
        renamed = f"""SELECT old.cluster, new.cluster, count(*) {pairs}
            WHERE new.cluster <> old.cluster AND {same} AND {is_run}"""
        for old, new, twins in workspace.rows(f"{renamed} GROUP BY ALL ORDER BY 3 DESC LIMIT 1"):
            raise GoodflopsError("jobs_under_other_name", count=twins, old=old, new=new)
        # A requeued job may run twice for as long by chance, but its whole export will not.
        shifts = f"""SELECT count(*), any_value(new.start_s - old.start_s) {pairs}
            WHERE new.cluster = old.cluster AND new.pod IS NULL AND {_SHIFTED} AND {_SAME_LENGTH}
                AND (old.job_id, old.start_s) NOT IN (SELECT (job_id, start_s) FROM new_attempts)
                AND coalesce(new.start_s - new.submit_s = old.start_s - old.submit_s, true)
            GROUP BY new.start_s - old.start_s ORDER BY 1 DESC LIMIT 1"""
        for twins, shift_s in workspace.rows(shifts) if is_from_a_file else ():
            if twins >= max(2, _SHARE_TO_REFUSE * count):
                raise GoodflopsError("records_shifted", time=abs(shift_s), what="jobs")
    if first_s := workspace.row("SELECT min(start_s) FROM new_job_spans")[0]:
        for (shift_s,) in workspace.rows(f"""
                SELECT new.start_s - old.start_s FROM new_job_spans AS new
                JOIN {state.relation("job_spans", first_s - _DAY_S)} AS old USING (job_id, kind)
                WHERE kind = 'startup' AND {_SHIFTED}
                    AND abs((new.end_s - new.start_s) - (old.end_s - old.start_s)) < 1e-3
                    AND old.start_s NOT IN (SELECT start_s FROM new_job_spans) LIMIT 1"""):
            raise GoodflopsError("records_shifted", time=abs(shift_s), what="logs")
