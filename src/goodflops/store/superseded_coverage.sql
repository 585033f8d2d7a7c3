INSERT INTO replaced
SELECT stored.row_key, stored.date FROM stored JOIN offered USING (cluster, kind, source)
WHERE stored.start_s BETWEEN offered.start_s AND offered.end_s;
