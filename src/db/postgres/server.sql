-- The clock, and then the open transactions. Run before the snapshot is taken, so that a transaction
-- which the snapshot cannot see is either listed here or began after this clock. probes.rs fills in the braces.
SELECT json_build_object(
    'database', current_database(),
    -- The server puts '-05:00' east of Greenwich, and an application puts it west. The west misses neither's rows.
    'zone', regexp_replace(current_setting('TimeZone'), '^([A-Za-z]*)-([0-9:]+)$', E'\\1+\\2'),
    'encoding', getdatabaseencoding(),
    'clock', (extract(epoch FROM now()) * 1000000)::int8,
    'current_to', (extract(epoch FROM {time of the last replay}) * 1000000)::int8,
    'open', {open transactions},
    'cluster', {cluster id},
    'incarnation', concat_ws(' ', {timeline}, {start time}, {time of the last crash}),
    'standby', standby,
    'log_before', {log position}
)::text
FROM pg_is_in_recovery() AS standby
