-- A node's hour may come again split among other holders, as when a label was added to the settings or a second server
-- has it too. Rows of both would count its GPUs twice, so the fuller reading of the whole hour stays.
CREATE OR REPLACE TABLE contested AS
WITH held AS (
    SELECT node, start_s, round(sum(observed_gpu_s)) AS observed_s, round(sum(metered_gpu_s)) AS metered_s
    FROM stored SEMI JOIN offered USING (node, start_s) GROUP BY ALL
),
fresh AS (
    SELECT node, start_s, round(sum(observed_gpu_s)) AS observed_s, round(sum(metered_gpu_s)) AS metered_s
    FROM (SELECT DISTINCT * FROM new_gpu_hours) GROUP BY ALL
)
SELECT node, start_s, (fresh.observed_s, fresh.metered_s) > (held.observed_s, held.metered_s) AS is_fuller
FROM held JOIN fresh USING (node, start_s);

DELETE FROM offered WHERE (node, start_s) IN (SELECT (node, start_s) FROM contested);
DELETE FROM replaced WHERE row_key NOT IN (SELECT row_key FROM offered);
INSERT INTO offered BY NAME
SELECT DISTINCT ON (node, holder, start_s) new_gpu_hours.*, make_timestamp((start_s * 1e6)::BIGINT)::DATE AS date
FROM new_gpu_hours SEMI JOIN (FROM contested WHERE is_fuller) USING (node, start_s);
INSERT INTO replaced
SELECT row_key, date FROM stored SEMI JOIN (FROM contested WHERE is_fuller) USING (node, start_s);
