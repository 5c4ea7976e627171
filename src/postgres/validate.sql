-- Names what was read but is not as the snapshot has it. TRUNCATE, rewrites, REFRESH, rename swaps and
-- partition changes ignore snapshots: such a table reads as empty, or as another table, even under a view.
-- Catalog tables are read here as of the snapshot; the functions answer for now. Our locks keep "now" still.
WITH locked AS (
    SELECT DISTINCT relation AS oid FROM pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384
)
SELECT coalesce(json_agg(present.identity), '[]')::text
FROM locked
CROSS JOIN pg_identify_object('pg_class'::regclass, locked.oid, 0) present
LEFT JOIN pg_class c ON c.oid = locked.oid
LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE present.type IS DISTINCT FROM 'index' AND (
    c.oid IS NULL
    OR c.relfilenode <> coalesce(pg_relation_filenode(c.oid), 0)
    OR present.identity <> format('%I.%I', n.nspname, c.relname)
    OR c.relkind = 'p' AND ARRAY(
            SELECT inhrelid FROM pg_inherits i
            WHERE inhparent = c.oid AND to_jsonb(i) ->> 'inhdetachpending' IS DISTINCT FROM 'true' ORDER BY 1)
        <> ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid) WHERE level = 1 ORDER BY 1))
