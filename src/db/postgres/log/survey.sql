-- Whether the log can serve some tables, shaped as `Survey` in survey.rs, which fills in the braces.
-- $1: the publication.  $2: the tables, with their partitions and children.
WITH RECURSIVE listed AS MATERIALIZED (
    -- Filters and lists of columns came with version 15.
    SELECT r.oid, r.xmin, prrelid, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL AS is_narrowed
    FROM pg_publication_rel r WHERE prpubid = (SELECT oid FROM pg_publication WHERE pubname = $1::name)
), listed_schema AS MATERIALIZED (
    SELECT oid, pnnspid FROM {schemas} s WHERE pnpubid = (SELECT oid FROM pg_publication WHERE pubname = $1::name)
), lineage AS (
    -- Each relation that stores rows, with itself and with each table that it is a partition of.
    SELECT oid AS leaf, oid, xmin::text AS version, relnamespace, relispartition
    FROM pg_class WHERE oid = ANY ($2) AND relkind = 'r'
    UNION ALL
    SELECT leaf, c.oid, concat(c.xmin, ' ', i.xmin), c.relnamespace, c.relispartition
    FROM lineage JOIN pg_inherits i ON inhrelid = lineage.oid JOIN pg_class c ON c.oid = inhparent
    WHERE lineage.relispartition
), leaf AS (
    SELECT leaf, array_agg(lineage.oid::int8 ORDER BY lineage.oid) AS names,
        string_agg(version, ' ' ORDER BY lineage.oid) AS version,
        bool_or(prrelid IS NOT NULL OR relnamespace IN (SELECT pnnspid FROM listed_schema)) AS is_listed,
        bool_or(is_narrowed) IS TRUE AS is_narrowed
    FROM lineage LEFT JOIN listed ON prrelid = lineage.oid
    GROUP BY leaf
)
SELECT json_build_object(
    'role', quote_ident(session_user),
    'is_standby', pg_is_in_recovery(),
    'wal_level', current_setting('wal_level'),
    'may_replicate', EXISTS (
        SELECT FROM pg_roles
        WHERE rolname = session_user AND (rolsuper OR rolreplication)
           OR rolname = 'rds_replication' AND pg_has_role(session_user, oid, 'MEMBER')),
    'is_rds', EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication'),
    'application', current_setting('application_name'),
    'synchronous_standbys', current_setting('synchronous_standby_names'),
    'name', $1,
    'publication', (
        SELECT json_build_object(
            'has_every_action', pubinsert AND pubupdate AND pubdelete AND pubtruncate,
            'has_every_table', puballtables,
            'version', concat_ws(' ', oid, xmin,
                (SELECT sum(hashtextextended(concat(l.oid, ' ', l.xmin), 0)) FROM listed l),
                (SELECT sum(hashtextextended(s.oid::text, 0)) FROM listed_schema s)))
        FROM pg_publication WHERE pubname = $1::name),
    'keyed', ARRAY(SELECT indrelid::int8 FROM pg_index WHERE indrelid = ANY ($2) AND indisprimary AND indimmediate ORDER BY 1),
    'leaves', (
        SELECT coalesce(json_object_agg(c.oid, json_build_object(
            'names', names, 'is_listed', is_listed, 'is_narrowed', is_narrowed,
            'version', concat(version, ' ', i.xmin),
            'is_logged', relpersistence = 'p',
            'identity', ARRAY(
                SELECT attname FROM pg_attribute
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                  AND (relreplident = 'f' OR attnum = ANY (indkey[0:indnkeyatts - 1]))))), '{}')
        FROM leaf JOIN pg_class c ON c.oid = leaf.leaf
        LEFT JOIN pg_index i ON indrelid = c.oid AND indisvalid AND indimmediate
            AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
)::text
