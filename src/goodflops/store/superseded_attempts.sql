-- A Slurm job that was pending in one export has a start in another, and so another key. A pending array goes by the ID
-- of the task that starts last.
CREATE OR REPLACE MACRO is_pending(row) AS row.start_s IS NULL AND row.is_open AND row.pod IS NULL;
CREATE OR REPLACE MACRO queued_job(row) AS (coalesce(row.raw_id, split_part(row.job_id, '_[', 1)), row.submit_s);

INSERT INTO replaced
SELECT row_key, date FROM stored
WHERE is_pending(stored) AND (cluster, queued_job(stored)) IN (
    SELECT (cluster, queued_job(offered)) FROM offered WHERE NOT is_pending(offered));
DELETE FROM offered
WHERE is_pending(offered) AND (cluster, queued_job(offered)) IN (
    SELECT (cluster, queued_job(stored)) FROM stored
    WHERE NOT is_pending(stored) AND submit_s IN (SELECT submit_s FROM offered WHERE is_pending(offered)));
