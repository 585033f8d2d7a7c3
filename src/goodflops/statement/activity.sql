-- What telemetry and logs tell of each attempt in the hours from $from_s to $to_s, by period and by attempt.
-- A node's activity in an hour belongs to the GPUs that jobs held there, since a free GPU does nothing. A label gives a
-- job its own GPUs; the jobs without one share the rest, and are told apart only if there is one, or all did nothing.
INSERT INTO activity
WITH spans AS (
    SELECT rowid AS id, pool, hash(nodes) AS list_id, gpus, start_s, end_s, coalesce(lost_from_s, end_s) AS kept_to_s,
        hash(cluster, coalesce(job_id, raw_id, rowid::VARCHAR)) AS job, hash(account) AS team,
        hash(coalesce(pod, raw_id, job_id)) AS holder, is_unused,
        3600 * unnest(range(floor(greatest(start_s, $from_s) / 3600)::BIGINT, ceil(least(end_s, $to_s) / 3600)::BIGINT))::DOUBLE AS hour_s
    FROM holdings WHERE start_s < $to_s AND end_s > $from_s AND start_s < end_s AND outcome <> 'leased'
),
job_hours AS MATERIALIZED (
    SELECT spans.*, overlap_s(start_s, end_s, hour_s, hour_s + 3600) AS held_s,
        overlap_s(start_s, kept_to_s, hour_s, hour_s + 3600) AS kept_s,
        coalesce(startup_s, 0) AS startup_s, coalesce(checkpoint_s, 0) AS checkpoint_s,
        coalesce(data_wait_s, 0) AS data_wait_s, coalesce(logged_s, 0) AS logged_s, coalesce(effective_s, 0) AS effective_s,
        -- What a log already calls a stall is not a wait as well.
        least(coalesce(hang_s + straggler_s + communication_s, 0),
            greatest(kept_s - coalesce(startup_s, 0) - coalesce(checkpoint_s, 0) - coalesce(data_wait_s, 0), 0)) AS waited_s,
        waited_s / greatest(hang_s + straggler_s + communication_s, 1e-9) AS wait_scale, hang_s, straggler_s, communication_s
    FROM spans LEFT JOIN logged USING (id, hour_s) LEFT JOIN waited USING (id, hour_s)
),
pieces AS MATERIALIZED (
    SELECT id, hour_s, node_id, holder, job, team, 1 / size AS part, coalesce(gpus_per_node, 0) AS node_size,
        gpus / size * held_s AS held_gpu_s, gpus / size * (startup_s + checkpoint_s + data_wait_s + waited_s) AS quiet_gpu_s
    FROM job_hours JOIN list_nodes USING (list_id) LEFT JOIN pool_sizes USING (pool)
),
readings AS MATERIALIZED (
    SELECT node_id, start_s AS hour_s, CASE WHEN holder <> '' THEN hash(holder) END AS holder, node_gpus, observed_gpu_s,
        active_gpu_s, metered_gpu_s, energy_kwh
    FROM gpu_hours JOIN telemetry_nodes USING (cluster, node) WHERE start_s >= $from_s AND start_s < $to_s
),
labels AS MATERIALIZED (
    SELECT DISTINCT node_id, hour_s, holder, holder AS label
    FROM (FROM readings WHERE holder IS NOT NULL AND observed_gpu_s > 0) SEMI JOIN pieces USING (node_id, hour_s, holder)
),
grouped AS MATERIALIZED (
    SELECT pieces.*, coalesce(label, 0) AS label FROM pieces LEFT JOIN labels USING (node_id, hour_s, holder)
),
demands AS (
    SELECT node_id, hour_s, label, sum(held_gpu_s) AS demand_s, sum(quiet_gpu_s) AS quiet_s, max(node_size) AS node_size,
        min(job) = max(job) AS is_one_job, min(team) = max(team) AS is_one_team
    FROM grouped GROUP BY ALL
),
supplies AS (
    SELECT node_id, hour_s, coalesce(label, 0) AS label, max(node_gpus) AS node_gpus, sum(observed_gpu_s) AS observed_s,
        sum(active_gpu_s) AS active_s, sum(metered_gpu_s) AS metered_s, sum(energy_kwh) AS kwh
    FROM readings LEFT JOIN labels USING (node_id, hour_s, holder) GROUP BY ALL
),
labelled AS (SELECT node_id, hour_s, sum(observed_gpu_s) AS labelled_s FROM readings JOIN labels USING (node_id, hour_s, holder) GROUP BY ALL),
ratios AS (
    SELECT node_id, hour_s, label, demand_s, is_one_job, is_one_team,
        least(1, CASE WHEN label <> 0 THEN observed_s / demand_s
            ELSE observed_s / greatest(greatest(node_size, node_gpus) * 3600 - coalesce(labelled_s, 0), observed_s, 1) END) AS seen,
        -- A card that pods share is all of it under each label.
        CASE WHEN label <> 0 THEN least(1, demand_s / observed_s) ELSE 1 END AS own_share,
        least(1, active_s * own_share / greatest((demand_s - quiet_s) * seen, 1e-9)) AS busy,
        -- Free GPUs draw power too, and it is nobody's.
        label <> 0 OR demand_s >= 0.98 * metered_s AS is_metered,
        kwh * least(1, demand_s / greatest(metered_s, 1e-9)) AS kwh, least(metered_s, demand_s) AS metered_s
    FROM demands JOIN supplies USING (node_id, hour_s, label) LEFT JOIN labelled USING (node_id, hour_s)
),
shares AS (
    SELECT id, hour_s, sum(part * seen) AS seen, sum(part * seen * busy) AS busy,
        sum(CASE WHEN is_one_job OR ratios.busy < 0.001 THEN part * ratios.seen END) AS own_seen,
        sum(CASE WHEN is_one_job OR ratios.busy < 0.001 THEN part * ratios.seen * ratios.busy END) AS own_busy,
        sum(CASE WHEN is_one_team OR ratios.busy < 0.001 THEN part * ratios.seen END) AS team_seen,
        sum(CASE WHEN is_one_team OR ratios.busy < 0.001 THEN part * ratios.seen * ratios.busy END) AS team_busy,
        sum(CASE WHEN is_metered AND is_one_job THEN kwh * held_gpu_s / demand_s END) AS own_kwh,
        sum(CASE WHEN is_metered AND is_one_job THEN metered_s * held_gpu_s / demand_s END) AS own_metered_s,
        sum(CASE WHEN is_metered AND is_one_team THEN kwh * held_gpu_s / demand_s END) AS team_kwh,
        sum(CASE WHEN is_metered AND is_one_team THEN metered_s * held_gpu_s / demand_s END) AS team_metered_s
    FROM grouped JOIN ratios USING (node_id, hour_s, label) GROUP BY id, hour_s
),
-- An hour that the window or a period cuts is taken to be even.
cut AS (
    SELECT *, gpus * overlap_s(job_hours.start_s, kept_to_s, from_s, to_s) / greatest(kept_s, 1e-9) AS scale,
        scale * greatest(kept_s - startup_s - checkpoint_s - data_wait_s - waited_s, 0) AS rest_s,
        overlap_s(job_hours.start_s, job_hours.end_s, from_s, to_s) / held_s AS held_share
    FROM job_hours LEFT JOIN shares USING (id, hour_s) JOIN cells USING (pool, hour_s)
    WHERE seen > 0 OR logged_s + startup_s + checkpoint_s + data_wait_s + waited_s > 0 OR is_unused OR team_kwh > 0
)
SELECT period_id, id,
    sum(rest_s * busy), sum(rest_s * (seen - busy)), sum(CASE WHEN is_unused THEN rest_s * (1 - coalesce(seen, 0)) END),
    sum(scale * startup_s), sum(scale * checkpoint_s), sum(scale * data_wait_s),
    sum(scale * wait_scale * hang_s), sum(scale * wait_scale * straggler_s), sum(scale * wait_scale * communication_s),
    sum(scale * kept_s * seen), sum(scale * logged_s), sum(scale * effective_s),
    sum(rest_s * own_seen), sum(rest_s * own_busy), sum(rest_s * (own_seen - own_busy) * cost) / 3600,
    sum(rest_s * team_seen), sum(rest_s * team_busy),
    sum(held_share * own_metered_s), sum(held_share * own_kwh), sum(held_share * own_kwh * price_per_kwh),
    sum(held_share * team_metered_s), sum(held_share * team_kwh), sum(held_share * team_kwh * price_per_kwh)
FROM cut GROUP BY GROUPING SETS ((period_id), (id))
