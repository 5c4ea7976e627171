-- The triggers that may fire for a write to the table $1, in the form of `triggers::Trigger`.
SELECT coalesce(json_agg(json_build_object(
    'name', quote_ident(tgname), 'table', format('%s.%I', relnamespace::regnamespace, relname),
    'definition', pg_get_triggerdef(t.oid), 'enabled', tgenabled,
    'body', CASE WHEN lanname = 'plpgsql' THEN prosrc END,
    'built_in', CASE WHEN lanname IN ('c', 'internal') THEN prosrc END,
    'first_argument', split_part(encode(tgargs, 'escape'), E'\\000', 1)) ORDER BY tgname), '[]')::text
FROM pg_trigger t
JOIN pg_class c ON c.oid = tgrelid
JOIN pg_proc p ON p.oid = tgfoid
JOIN pg_language l ON l.oid = prolang
WHERE tgrelid = ANY ($1::regclass || ARRAY(SELECT relid FROM pg_partition_tree($1::regclass)
                                           UNION SELECT relid FROM pg_partition_ancestors($1::regclass)))
  AND NOT tgisinternal AND tgparentid = 0 AND tgenabled <> 'D'
  -- For an insert, a delete or an update.
  AND tgtype & 28 <> 0
  AND pronamespace IS DISTINCT FROM to_regnamespace('strandline')
