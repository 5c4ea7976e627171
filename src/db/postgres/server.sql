-- The clock, and then the open transactions. Run before the snapshot is taken, so that a transaction
-- which the snapshot cannot see is either listed here or began after this clock.
SELECT json_build_object(
    'database', current_database(),
    -- The server puts '-05:00' east of Greenwich, and an application puts it west. The west misses neither's rows.
    'zone', regexp_replace(current_setting('TimeZone'), '^([A-Za-z]*)-([0-9:]+)$', E'\\1+\\2'),
    'encoding', getdatabaseencoding(),
    'clock', (extract(epoch FROM now()) * 1000000)::int8,
    'current_to', (extract(epoch FROM CASE WHEN standby THEN pg_last_xact_replay_timestamp() ELSE now() END) * 1000000)::int8,
    'open', ARRAY(
        SELECT json_build_object(
            'id', l.virtualtransaction,
            'began', (extract(epoch FROM min(a.xact_start)) * 1000000)::int8,
            'prepared', bool_or(l.pid IS NULL))
        FROM pg_locks l
        LEFT JOIN pg_stat_activity a ON a.pid = l.pid
        WHERE NOT standby
          AND (l.locktype = 'virtualxid' AND l.pid <> pg_backend_pid() AND a.usesysid IS NOT NULL AND a.datname = current_database()
            OR l.pid IS NULL AND l.transactionid IN (SELECT transaction FROM pg_prepared_xacts WHERE database = current_database()))
        GROUP BY l.virtualtransaction),
    'cluster', (SELECT system_identifier::text FROM pg_control_system()),
    'incarnation', concat_ws(' ',
        CASE WHEN NOT standby THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END,
        extract(epoch FROM pg_postmaster_start_time()),
        extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())),
    'standby', standby,
    'log_before', CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - '0/0'
)::text
FROM pg_is_in_recovery() AS standby
