-- Names what was read but is not as the snapshot has it. TRUNCATE, rewrites, REFRESH, rename swaps and
-- changes of partitions or of inheritance ignore snapshots: such a table reads as empty, or as another table, even under a view.
-- Catalog tables are read here as of the snapshot; the functions answer for now. Our locks keep "now" still.
WITH locked AS (
    SELECT DISTINCT relation AS oid FROM pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384
), inheritance AS MATERIALIZED (
    -- No function tells a table's children as of now, but a catalog row that has been replaced since names the
    -- transaction that did it. A child that leaves loses its row in pg_inherits; one that joins has its columns updated.
    SELECT inhparent AS oid, i.xmax::text::int8 AS writer FROM pg_inherits i
    WHERE inhparent = ANY (ARRAY(SELECT oid FROM locked)) AND i.xmax <> '0'
    UNION ALL
    SELECT attrelid, a.xmax::text::int8 FROM pg_attribute a
    WHERE attrelid = ANY (ARRAY(SELECT oid FROM locked)) AND attnum > 0 AND a.xmax <> '0'
), altered AS (
    SELECT oid
    FROM inheritance
    CROSS JOIN LATERAL (SELECT pg_snapshot_xmin(pg_current_snapshot())::text::int8) AS snapshot (oldest)
    CROSS JOIN LATERAL (SELECT (writer - oldest) & 4294967295) AS modulo (later_by)
    WHERE CASE WHEN later_by < 2147483648 THEN pg_xact_status((oldest + later_by)::text::xid8) = 'committed' END
)
SELECT coalesce(json_agg(present.identity), '[]')::text
FROM locked
CROSS JOIN pg_identify_object('pg_class'::regclass, locked.oid, 0) present
LEFT JOIN pg_class c ON c.oid = locked.oid
LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE present.type IS DISTINCT FROM 'index' AND (
    c.oid IS NULL
    OR c.oid IN (SELECT oid FROM altered)
    OR c.relfilenode <> coalesce(pg_relation_filenode(c.oid), 0)
    OR present.identity <> format('%I.%I', n.nspname, c.relname)
    OR c.relkind = 'p' AND ARRAY(
            SELECT inhrelid FROM pg_inherits i
            WHERE inhparent = c.oid AND to_jsonb(i) ->> 'inhdetachpending' IS DISTINCT FROM 'true' ORDER BY 1)
        <> ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid) WHERE level = 1 ORDER BY 1))
