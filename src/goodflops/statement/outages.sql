-- When each node was out, and how many of its GPUs no job held meanwhile: a draining node still runs its jobs.
-- Overlapping events of one node count once, under the cause with the lowest rank.
CREATE TABLE outages AS
WITH events AS (
    SELECT pool, node, node_gpus, rank, reason,
        greatest(listed_events.start_s, served_from_s, getvariable('window_start_s')) AS start_s,
        least(coalesce(listed_events.end_s, 'inf'), served_to_s, getvariable('window_end_s')) AS end_s
    FROM listed_events JOIN event_nodes USING (node)
),
live AS (FROM events WHERE start_s < end_s),
lists AS (
    SELECT nodes, node, size FROM listed_nodes JOIN (SELECT nodes, sum(size) AS size FROM host_terms GROUP BY 1) USING (nodes)
    WHERE node IN (SELECT node FROM live)
),
list_outages AS (SELECT nodes, node, size, list((start_s, end_s)) AS spans FROM lists JOIN live USING (node) GROUP BY ALL),
held AS (
    SELECT node, gpus / size AS gpus, start_s, end_s
    FROM holdings JOIN list_outages USING (nodes)
    WHERE start_s IS NOT NULL AND list_bool_or(list_transform(spans, lambda span: start_s < span[2] AND end_s > span[1]))
),
marks AS (
    SELECT node, unnest([start_s, end_s]) AS at_s, unnest([gpus, -gpus]) AS gpus FROM held
    UNION ALL SELECT node, unnest([start_s, end_s]), 0 FROM live
),
stretches AS (
    SELECT node, at_s AS start_s, lead(at_s) OVER by_node AS end_s, sum(sum(gpus)) OVER by_node AS held_gpus
    FROM marks GROUP BY node, at_s WINDOW by_node AS (PARTITION BY node ORDER BY at_s)
)
SELECT pool, stretches.node, stretches.start_s, stretches.end_s, min(rank) AS rank,
    arg_min(reason, (rank, live.start_s, reason)) AS reason, greatest(max(node_gpus) - held_gpus, 0) AS gpus
FROM stretches
JOIN live ON live.node = stretches.node AND live.start_s <= stretches.start_s AND stretches.end_s <= live.end_s
GROUP BY pool, stretches.node, stretches.start_s, stretches.end_s, held_gpus;
