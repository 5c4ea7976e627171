-- Follows settings.sql, and describes the snapshot.
SELECT json_build_object(
    'visibility', json_build_object(
        'xmin', pg_snapshot_xmin(snapshot)::text::int8,
        'xmax', pg_snapshot_xmax(snapshot)::text::int8,
        'running', CASE WHEN NOT standby THEN (SELECT count(*) FROM pg_snapshot_xip(snapshot)) END,
        'oldest', ARRAY(SELECT id::text::int8 FROM pg_snapshot_xip(snapshot) AS id WHERE NOT standby ORDER BY 1 LIMIT 8)),
    'log_after', {log position},
    'backend', json_build_object('pid', pg_backend_pid(), 'server', inet_server_addr()))
FROM pg_current_snapshot() AS snapshot, pg_is_in_recovery() AS standby;
-- Rolling back to here lets go of the locks, and keeps the snapshot.
SAVEPOINT unlocked
