-- The open transactions of this database, as an expression. It needs a column `standby`.
ARRAY(
    SELECT json_build_object(
        'id', l.virtualtransaction,
        'began', (extract(epoch FROM min(a.xact_start)) * 1000000)::int8,
        'prepared', bool_or(l.pid IS NULL))
    FROM pg_locks l
    LEFT JOIN pg_stat_activity a ON a.pid = l.pid
    WHERE NOT standby
      AND (l.locktype = 'virtualxid' AND l.pid <> pg_backend_pid() AND a.usesysid IS NOT NULL AND a.datname = current_database()
        OR l.pid IS NULL AND l.transactionid IN (SELECT transaction FROM pg_prepared_xacts WHERE database = current_database()))
    GROUP BY l.virtualtransaction)
