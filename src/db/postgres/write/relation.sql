-- One relation of the target, in the form of `relation::Relation`. $1: its name, or else $2: its oid.
WITH me AS (
    SELECT c.*, n.nspname, current_setting('session_replication_role') = 'replica' AS as_replica
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = coalesce(to_regclass($1)::oid, $2)
)
SELECT json_build_object(
    'schema', nspname, 'table', relname, 'oid', me.oid::int8, 'comment', obj_description(me.oid, 'pg_class'),
    'family', (tree || ancestors)::int8[],
    'children', CASE WHEN relkind = 'r' AND relhassubclass THEN ARRAY(
        WITH RECURSIVE child AS (
            SELECT me.oid UNION SELECT inhrelid FROM pg_inherits JOIN child ON inhparent = child.oid)
        SELECT json_build_array(n.nspname, c.relname)
        FROM child JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid <> me.oid)
        ELSE '{}' END,
    'is_table', relkind IN ('r', 'p'),
    'is_partitioned', relkind = 'p',
    'is_readable', has_table_privilege(me.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'),
    'row_security', row_security_active(me.oid),
    'has_rules', relhasrules,
    'has_triggers', EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = ANY (tree) AND NOT tgisinternal
           AND tgenabled::text IN ('A', CASE WHEN as_replica THEN 'R' ELSE 'O' END)),
    'attributes', ARRAY(
        SELECT json_build_object(
            'name', attname, 'bare_type', format_type(atttypid, -1), 'full_type', format_type(atttypid, atttypmod),
            'comment', col_description(attrelid, attnum),
            'item_type', coalesce((SELECT typname FROM pg_type WHERE oid = base.typelem AND base.typcategory = 'A'), base.typname),
            'is_array', base.typcategory = 'A',
            'modifier', greatest(atttypmod, base.modifier),
            'delimiter', ascii(base.typdelim::text),
            -- An extension's operator need not be on the search path.
            'equals', coalesce((
                SELECT format('OPERATOR(%s.=)', oprnamespace::regnamespace) FROM pg_operator
                WHERE (oprname, oprleft, oprright, oprnamespace) = ('=', base.oid, base.oid, base.typnamespace)), '='),
            'is_cascaded', EXISTS (
                SELECT FROM pg_constraint WHERE conrelid = me.oid AND confupdtype = 'c' AND attnum = ANY (conkey)),
            'is_hashable', base.typcategory = 'S' OR EXISTS (
                SELECT FROM pg_opclass JOIN pg_am ON pg_am.oid = opcmethod WHERE amname = 'hash' AND opcintype = base.oid),
            'is_nondeterministic', EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic),
            'not_null', attnotnull, 'is_always_identity', attidentity = 'a', 'is_generated', attgenerated <> '')
        FROM pg_attribute, LATERAL (
            WITH RECURSIVE chain AS (
                SELECT oid, typname, typnamespace, typcategory, typelem, typdelim, typbasetype, typtypmod AS modifier
                FROM pg_type WHERE oid = atttypid
                UNION ALL
                SELECT t.oid, t.typname, t.typnamespace, t.typcategory, t.typelem, t.typdelim, t.typbasetype, greatest(chain.modifier, t.typtypmod)
                FROM chain JOIN pg_type t ON t.oid = chain.typbasetype)
            SELECT * FROM chain WHERE typbasetype = 0) base
        WHERE attrelid = me.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'unique', ARRAY(
        SELECT json_build_object(
            'quoted_name', indexrelid::regclass::text,
            'primary_key', (SELECT relname FROM pg_class WHERE oid = indexrelid AND indisprimary),
            'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])),
            'is_immediate', indimmediate,
            'predicate', pg_get_expr(indpred, indrelid))
        FROM pg_index WHERE indrelid = me.oid AND indisunique AND indisvalid AND indexprs IS NULL
        ORDER BY indisprimary DESC, indexrelid),
    'actions', ARRAY(
        SELECT json_build_object(
            'name', conname, 'detail', conrelid::int8,
            'on_delete', confdeltype,
            -- Before version 15, a row that moves to another partition counts as deleted.
            'on_update', CASE WHEN relkind = 'p' AND confdeltype NOT IN ('a', 'r') AND current_setting('server_version_num')::int < 150000
                              THEN 'as delete' ELSE confupdtype::text END,
            'pairs', ARRAY(
                SELECT json_build_object(
                    'from', detail.attname, 'to', header.attname,
                    'equals', (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = pair.operator),
                    'collation', CASE WHEN header.attcollation NOT IN (0, detail.attcollation) THEN header.attcollation::regcollation::text END)
                FROM unnest(conkey, confkey, conpfeqop) AS pair (detail, header, operator)
                JOIN pg_attribute detail ON (detail.attrelid, detail.attnum) = (conrelid, pair.detail)
                JOIN pg_attribute header ON (header.attrelid, header.attnum) = (confrelid, pair.header)))
        FROM pg_constraint
        WHERE NOT as_replica AND conparentid = 0 AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r'))
          -- By way of the triggers, because the catalog has no index on a constraint's header.
          AND oid = ANY (ARRAY(SELECT tgconstraint FROM pg_trigger WHERE tgrelid = ANY (tree || ancestors)))
          AND confrelid = ANY (tree || ancestors)
        ORDER BY oid)
)::text
FROM me, LATERAL (SELECT
    me.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(me.oid) WHERE relkind = 'p') AS tree,
    ARRAY(SELECT relid::oid FROM pg_partition_ancestors(me.oid) WHERE relispartition) AS ancestors OFFSET 0) partitions
