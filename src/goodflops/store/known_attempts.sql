-- Exports name one Slurm attempt by JobID or by JobIDRaw, and differ in their other columns. A new record takes the key
-- of the stored one, and whatever that knows and it does not.
CREATE OR REPLACE TABLE new_attempts AS
WITH fresh AS (
    SELECT rowid AS id, cluster, start_s, submit_s, end_s, attempt_key, unnest(list_distinct([job_id, raw_id])) AS job
    FROM new_attempts WHERE gres IS NOT NULL AND start_s IS NOT NULL AND NOT contains(attempt_key, '#')
),
old AS (
    SELECT *, unnest(list_distinct([job_id, raw_id])) AS job FROM stored
    WHERE gres IS NOT NULL AND NOT contains(attempt_key, '#') AND start_s IN (SELECT start_s FROM fresh)
),
known AS (
    SELECT id, old.* FROM fresh JOIN old USING (cluster, start_s, job)
    -- A resized job has two records with one start, which only their submission or their end tells apart.
    WHERE coalesce(fresh.submit_s = old.submit_s, true)
    QUALIFY row_number() OVER (PARTITION BY id ORDER BY fresh.end_s = old.end_s DESC, old.end_s DESC) = 1
        AND row_number() OVER (PARTITION BY old.attempt_key, job ORDER BY fresh.end_s = old.end_s DESC, fresh.end_s DESC) = 1
)
SELECT new.* REPLACE (
    coalesce(known.attempt_key, new.attempt_key) AS attempt_key,
    coalesce(new.job_id, known.job_id) AS job_id, coalesce(new.raw_id, known.raw_id) AS raw_id,
    coalesce(new.submit_s, known.submit_s) AS submit_s, coalesce(new.queued_s, known.queued_s) AS queued_s,
    coalesce(new.nodes, known.nodes) AS nodes, coalesce(new.job_name, known.job_name) AS job_name,
    coalesce(new.user_name, known.user_name) AS user_name, coalesce(new.account, known.account) AS account,
    coalesce(new.partition_name, known.partition_name) AS partition_name, coalesce(new.limit_s, known.limit_s) AS limit_s,
    coalesce(new.peak_gpu_util, known.peak_gpu_util) AS peak_gpu_util)
FROM new_attempts AS new LEFT JOIN known ON id = new.rowid;
