-- The catalog of all configured tables in one statement, shaped as `Described` in catalog.rs.
-- $1, $2: LIKE patterns for schemas and tables.  $3: the types of queries' columns.  $4, $5: the tracker table.
-- $6: whether to look at sequences.
WITH RECURSIVE kind (letter, word) AS (
    VALUES ('r'::"char", 'table'), ('p', 'partitioned'), ('m', 'materialized_view'), ('v', 'view'), ('f', 'foreign')
), relation AS MATERIALIZED (
    SELECT c.oid, n.nspname, c.relname, c.relkind, c.relnamespace
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'm', 'v', 'f') AND c.relpersistence <> 't'
      AND EXISTS (SELECT FROM unnest($1, $2) AS pattern (schema, name) WHERE n.nspname LIKE schema AND c.relname LIKE name)
), member AS (
    SELECT oid AS root, oid, '' AS attached, NULL::int8 AS age FROM relation
    UNION
    SELECT root, inhrelid, i.xmin::text, least(member.age, age(i.xmin)::int8 & 4294967295)
    FROM member JOIN pg_inherits i ON inhparent = member.oid
), members AS (
    SELECT root, json_agg(json_build_object(
        'id', c.oid::int8,
        'quoted_name', format('%I.%I', n.nspname, c.relname),
        'kind', (SELECT word FROM kind WHERE letter = c.relkind),
        'seniority', seniority,
        'indexes', (SELECT count(*) FROM pg_index WHERE indrelid = c.oid),
        'version', concat_ws(' ', c.relfilenode, attached, tracking.versions,
            CASE WHEN c.relkind = 'v' THEN (SELECT max(xmin::text) FROM pg_rewrite WHERE ev_class = c.oid) END),
        'trackers', coalesce(tracking.functions, '{}')) ORDER BY c.oid) AS list,
        json_build_object(
            'hides_writers', bool_or(c.relam NOT IN (0, (SELECT oid FROM pg_am WHERE amname = 'heap'))),
            'is_absent', bool_or(c.relpersistence = 'u') AND pg_is_in_recovery()) AS storage
    FROM (SELECT *, dense_rank() OVER (PARTITION BY root ORDER BY age) AS seniority FROM member) member
    JOIN pg_class c ON c.oid = member.oid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    -- Type 29 is AFTER INSERT OR UPDATE OR DELETE FOR EACH ROW, and 'A' is ENABLE ALWAYS.
    CROSS JOIN LATERAL (
        SELECT string_agg(concat_ws(' ', t.xmin, p.xmin), ' ' ORDER BY t.oid) AS versions,
               array_agg(p.proname ORDER BY t.oid) FILTER (
                   WHERE t.tgtype = 29 AND t.tgenabled = 'A' AND t.tgqual IS NULL AND t.tgattr = '') AS functions
        FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
        WHERE t.tgrelid = c.oid AND t.tgname LIKE 'strandline\_%') tracking
    GROUP BY root
), sequence AS MATERIALIZED (
    -- Each with the columns that own it, or whose default calls it.
    SELECT c.relnamespace, filled.relation, filled.number
    FROM pg_class c LEFT JOIN LATERAL (
        SELECT refobjid, refobjsubid FROM pg_depend
        WHERE (classid, objid, refclassid) = ('pg_class'::regclass, c.oid, 'pg_class'::regclass) AND refobjsubid > 0
        UNION ALL
        SELECT adrelid, adnum FROM pg_depend JOIN pg_attrdef d ON (classid, objid) = ('pg_attrdef'::regclass, d.oid)
        WHERE (refclassid, refobjid) = ('pg_class'::regclass, c.oid)) AS filled (relation, number) ON true
    WHERE $6 AND c.relkind = 'S' AND c.relpersistence <> 't'
), type AS (
    (SELECT atttypid AS oid FROM pg_attribute WHERE attrelid = ANY (ARRAY(SELECT oid FROM relation)) AND attnum > 0
     UNION SELECT unnest($3))
    UNION
    SELECT inner_type.oid
    FROM type JOIN pg_type t ON t.oid = type.oid
    CROSS JOIN LATERAL (
        VALUES (t.typbasetype), (t.typelem)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid) AS inner_type (oid)
)
SELECT json_build_object(
    'role', current_user,
    'relations', ARRAY(
        SELECT json_build_object(
            'id', r.oid::int8, 'schema', nspname, 'table', relname, 'kind', (SELECT word FROM kind WHERE letter = relkind),
            'attributes', ARRAY(
                SELECT json_build_object(
                    'name', attname, 'type_id', concat(atttypid, ' ', atttypmod), 'not_null', attnotnull,
                    -- NULL for a column that has been dropped since the snapshot. The read then starts again.
                    'selectable', has_column_privilege(r.oid, attnum, 'SELECT') IS NOT FALSE,
                    'updatable', has_column_privilege(r.oid, attnum, 'UPDATE') IS NOT FALSE,
                    'indexed', attnum IN (SELECT indkey[0] FROM pg_index WHERE indrelid = r.oid AND indisvalid),
                    'nondeterministic', attcollation IN (SELECT oid FROM pg_collation WHERE NOT collisdeterministic),
                    'generated', attgenerated <> '',
                    'is_numbered', (attrelid, attnum::int4) IN (SELECT s.relation, s.number FROM sequence s WHERE s.number > 0),
                    -- Only a built-in type is sure to exist still, so that its value can be shown.
                    'default', CASE
                        WHEN atthasmissing AND atttypid < 16384 THEN quote_literal(array_to_string(attmissingval, ''))
                        WHEN atthasmissing OR atthasdef OR attidentity <> '' THEN 'DEFAULT' END,
                    'may_be_replacement', attnum - 1 IN (
                        SELECT gone.attnum FROM pg_attribute gone WHERE gone.attrelid = r.oid AND gone.attisdropped),
                    'version', xmin::text)
                FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
            'unique', ARRAY(
                SELECT to_json(columns)
                FROM pg_index, LATERAL (SELECT ARRAY(
                    SELECT attname FROM generate_series(0, indnkeyatts - 1) AS place
                    JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place] ORDER BY place)) AS index (columns)
                WHERE indrelid = r.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
                ORDER BY indisprimary DESC, indnkeyatts, columns),
            'members', members.list,
            'storage', members.storage,
            'is_beside_free_sequence', r.relnamespace IN (SELECT s.relnamespace FROM sequence s WHERE s.number IS NULL),
            'schema_usable', has_schema_privilege(relnamespace, 'USAGE') IS TRUE,
            'selectable', has_table_privilege(r.oid, 'SELECT') IS TRUE,
            'deletable', has_table_privilege(r.oid, 'DELETE') IS TRUE,
            'row_security', row_security_active(r.oid))
        FROM relation r JOIN members ON root = r.oid ORDER BY r.oid),
    'foreign_keys', ARRAY(
        SELECT json_build_object(
            'detail', conrelid::int8, 'header', confrelid::int8, 'header_name', confrelid::regclass::text,
            'acts_on_update', confupdtype IN ('c', 'n', 'd'), 'clears_on_delete', confdeltype IN ('n', 'd'),
            'is_temporal', to_jsonb(con) ->> 'conperiod' IS NOT DISTINCT FROM 'true',
            'from', ARRAY(SELECT attname FROM unnest(conkey) WITH ORDINALITY AS k (number, place)
                          JOIN pg_attribute ON attrelid = conrelid AND attnum = number ORDER BY place),
            'to', ARRAY(SELECT attname FROM unnest(confkey) WITH ORDINALITY AS k (number, place)
                        JOIN pg_attribute ON attrelid = confrelid AND attnum = number ORDER BY place))
        FROM pg_constraint con WHERE contype = 'f' AND conrelid IN (SELECT oid FROM member) ORDER BY oid),
    'types', (
        SELECT coalesce(json_object_agg(t.oid, json_build_object(
            'name', typname, 'built_in', typnamespace = 'pg_catalog'::regnamespace, 'sql', format_type(t.oid, -1),
            'schema', typnamespace::regnamespace::text, 'own_delimiter', typdelim <> ',',
            -- Strategy 3 is equality.
            'equality', CASE WHEN typtype = 'b' AND typnamespace <> 'pg_catalog'::regnamespace THEN (
                SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
                FROM pg_opclass
                JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, t.oid, t.oid, 3)
                JOIN pg_operator o ON o.oid = amopopr
                WHERE opcintype = t.oid AND opcdefault AND opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
                  AND has_schema_privilege(oprnamespace, 'USAGE')) END,
            'base', CASE WHEN typtype = 'd' THEN json_build_array(typbasetype::int8, typtypmod) END,
            'item', CASE WHEN typinput = 'pg_catalog.array_in'::regproc THEN typelem::int8 END,
            'labels', CASE WHEN typtype = 'e' THEN ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) END,
            'parts', ARRAY(SELECT atttypid::int8 FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 ORDER BY attnum)
                  || ARRAY(SELECT rngsubtype::int8 FROM pg_range WHERE rngtypid = t.oid))), '{}')
        FROM pg_type t WHERE t.oid = ANY (ARRAY(SELECT oid FROM type))),
    'tracker_usable', (
        SELECT has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'DELETE')
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $4::name AND c.relname = $5::name),
    'extensions', json_build_object(
        'citus', (SELECT min(oid::regclass::text) FROM pg_class WHERE relname = 'pg_dist_partition'),
        'timescale', (
            SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE (nspname, relname) = ('timescaledb_information', 'hypertables'))),
    -- The functions answer for now, and give NULL for a table that the snapshot has and that is gone. So this comes last.
    'dropped', (SELECT min(relname) FROM relation WHERE has_table_privilege(oid, 'SELECT') IS NULL)
)::text
