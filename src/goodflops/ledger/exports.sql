-- In Slurm an attempt is known by its job, submission and start. Other schedulers may give a
-- row to each node of a job, or no ID at all, so there the key takes in more of the row, and counts equal rows.
INSERT INTO new_attempts BY NAME
WITH named AS (
    SELECT * EXCLUDE (source, line, remark, cluster), coalesce(cluster, getvariable('cluster')) AS cluster,
        concat_ws('|', split_part(coalesce(job_id, raw_id), '_[', 1),
            CASE WHEN getvariable('is_slurm') OR start_s IS NULL THEN coalesce((1000 * submit_s)::BIGINT::VARCHAR, '') END,
            (1000 * start_s)::BIGINT) AS job
    FROM attempts WHERE end_s IS NOT NULL
),
told_apart AS (
    SELECT *, CASE WHEN getvariable('is_slurm') THEN job
        ELSE job || '#' || md5(concat_ws('|', nodes, gpus, gres, job_name, user_name, account))[:12] END AS told
    FROM named
),
peaks AS (SELECT id, max(peak) AS peak_gpu_util FROM gpu_peaks GROUP BY id)
SELECT told_apart.* EXCLUDE (job, told) REPLACE (
        CASE WHEN is_open AND start_s IS NULL THEN greatest(end_s, getvariable('seen_s')) ELSE end_s END AS end_s),
    told || coalesce('|' || nullif(row_number() OVER (PARTITION BY cluster, told ORDER BY is_open, end_s), 1), '') AS attempt_key,
    peak_gpu_util
FROM told_apart LEFT JOIN peaks ON peaks.id = coalesce(raw_id, job_id);

INSERT INTO new_node_events BY NAME
SELECT * EXCLUDE (source, line, remark) REPLACE (
    coalesce(cluster, getvariable('cluster')) AS cluster, CASE WHEN node IS NULL THEN 'capacity' ELSE cause END AS cause)
FROM node_events;
