-- Every GPU node that is known by name, under the name that its scheduler has for it.
CREATE TABLE hosts AS
WITH names AS (
    SELECT node, 1 AS rank, pool, node_gpus AS gpus, NULL AS peak_temperature_c FROM event_nodes
    UNION ALL SELECT node, 2, node_pool, gpus_per_node, NULL FROM node_pools JOIN pool_sizes ON pool = node_pool
    UNION ALL SELECT node, 3, NULL, most_gpus, peak_temperature_c FROM telemetry_nodes
    UNION ALL SELECT DISTINCT node, 4, NULL, NULL, NULL FROM signals
),
merged AS (
    SELECT node_id(node) AS node_id, arg_min(node, rank) AS host, arg_min(pool, rank) AS pool,
        coalesce(arg_min(gpus, rank), 0) AS gpus, max(peak_temperature_c) AS peak_temperature_c
    FROM names GROUP BY 1
)
SELECT merged.* REPLACE (coalesce(merged.pool, pools_of_nodes.pool) AS pool) FROM merged LEFT JOIN pools_of_nodes USING (node_id);
