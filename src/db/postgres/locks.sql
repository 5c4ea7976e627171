-- How many relations a read of some would lock: they, what their views read, partitions, children and indexes.
-- $1: the relations. $2: whether those that this transaction has locked are among them.
WITH RECURSIVE reached (oid) AS (
    (SELECT unnest($1)
     UNION
     SELECT relation FROM pg_locks WHERE $2 AND pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384)
    UNION
    SELECT further.oid
    FROM reached
    JOIN pg_class c ON c.oid = reached.oid AND c.relkind NOT IN ('i', 'I')
    CROSS JOIN LATERAL (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid
        UNION ALL
        SELECT indexrelid FROM pg_index WHERE indrelid = c.oid
        UNION ALL
        SELECT refobjid FROM pg_rewrite w
        JOIN pg_depend ON (classid, objid, refclassid) = ('pg_rewrite'::regclass, w.oid, 'pg_class'::regclass)
        WHERE ev_class = c.oid AND c.relkind = 'v') AS further (oid)
)
SELECT count(*) FROM reached
