-- The foreign keys from and to the table $1, in the form of `references::References`.
WITH me AS (
    SELECT $1::regclass::oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors($1::regclass)) AS wholes,
           ARRAY(SELECT relid::oid FROM pg_partition_tree($1::regclass) WHERE level > 0) AS parts
), key AS (
    SELECT k.*, wholes, parts, d.relkind AS detail_kind, h.relkind AS header_kind,
           format('%s.%I', d.relnamespace::regnamespace, d.relname) AS detail,
           format('%s.%I', h.relnamespace::regnamespace, h.relname) AS header,
           has_schema_privilege(d.relnamespace, 'USAGE') AND has_schema_privilege(h.relnamespace, 'USAGE')
               AND has_table_privilege(d.oid, 'SELECT') AND has_table_privilege(h.oid, 'SELECT')
               AND NOT row_security_active(d.oid) AND NOT row_security_active(h.oid) AS is_visible
    FROM me, pg_constraint k JOIN pg_class d ON d.oid = conrelid JOIN pg_class h ON h.oid = confrelid
    WHERE conparentid = 0 AND (conrelid = ANY (wholes || parts) OR confrelid = ANY (wholes || parts))
)
SELECT json_build_object(
    'are_enforceable',
        -- The server checks these by triggers too.
        NOT EXISTS (SELECT FROM me, pg_index WHERE indrelid = ANY (wholes || parts) AND NOT indimmediate)
        AND NOT EXISTS (SELECT FROM key WHERE NOT (
            is_visible AND conrelid <> ALL (parts) AND confrelid <> ALL (parts)
            AND (confmatchtype = 's' OR cardinality(conkey) = 1)
            AND to_jsonb(key) ->> 'conperiod' IS DISTINCT FROM 'true'
            -- A primary key changes by a delete and a create, which set off no ON UPDATE.
            AND (confupdtype IN ('a', 'r') OR EXISTS (SELECT FROM pg_index WHERE indexrelid = conindid AND indisprimary))
            AND (conrelid <> ALL (wholes) OR has_any_column_privilege(confrelid, 'UPDATE'))
            AND (confrelid <> ALL (wholes) OR confdeltype IN ('a', 'r')
                 OR confdeltype = 'c' AND has_table_privilege(conrelid, 'DELETE')
                 OR confdeltype IN ('n', 'd') AND has_table_privilege(conrelid, 'UPDATE')))),
    'keys', ARRAY(
        SELECT json_build_object(
            'name', quote_ident(conname), 'detail', detail, 'header', header,
            'detail_rows', CASE detail_kind WHEN 'p' THEN '' ELSE 'ONLY ' END || detail,
            'header_rows', CASE header_kind WHEN 'p' THEN '' ELSE 'ONLY ' END || header,
            'detail_family', (conrelid || ARRAY(SELECT relid::oid FROM pg_partition_tree(conrelid)))::int8[],
            'is_outgoing', conrelid = ANY (wholes), 'is_incoming', confrelid = ANY (wholes),
            'is_visible', is_visible, 'cascades', confdeltype = 'c',
            'resets', (
                SELECT string_agg(format('%I = %s', attname, CASE confdeltype WHEN 'n' THEN 'NULL' ELSE 'DEFAULT' END), ', ')
                FROM pg_attribute
                WHERE confdeltype IN ('n', 'd') AND attrelid = conrelid AND attnum = ANY (conkey)
                  AND coalesce(nullif(to_jsonb(key) -> 'confdelsetcols', 'null') @> to_jsonb(attnum), true)),
            'pairs', ARRAY(
                SELECT json_build_object(
                    'from', d.attname, 'to', h.attname,
                    'equals', (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = pair.operator),
                    'collation', CASE WHEN h.attcollation NOT IN (0, d.attcollation) THEN h.attcollation::regcollation::text END)
                FROM unnest(conkey, confkey, conpfeqop) AS pair (detail, header, operator)
                JOIN pg_attribute d ON (d.attrelid, d.attnum) = (conrelid, pair.detail)
                JOIN pg_attribute h ON (h.attrelid, h.attnum) = (confrelid, pair.header)),
            'referred_types', (
                SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ')
                FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey)))
        FROM key ORDER BY oid)
)::text
