-- For a transaction that reads rows.
-- Otherwise a new policy reads as an empty table.
SET LOCAL row_security = off;
-- Text forms must not depend on the role's or the server's settings.
SET LOCAL TimeZone = 'UTC';
SET LOCAL DateStyle = 'ISO, YMD';
SET LOCAL IntervalStyle = 'postgres';
SET LOCAL extra_float_digits = 1;
SET LOCAL bytea_output = 'hex';
SELECT
    -- Compiling takes longer than any of our statements gains by it.
    set_config('jit', 'off', true),
    -- A scan that starts at the first block usually gives rows in the order of their keys.
    set_config('synchronize_seqscans', 'off', true),
    -- Below deadlock_timeout, so that we give way before the application can be chosen as a deadlock's victim.
    set_config('lock_timeout',
        least(500, greatest(1, extract(epoch FROM current_setting('deadlock_timeout')::interval) * 500))::int::text, true),
    -- So that a read also ends when we are killed. The server can watch for that from version 14, and not on every system.
    CASE WHEN current_setting('client_connection_check_interval', true) = '0' AND version() LIKE '%linux%'
        THEN set_config('client_connection_check_interval', '5s', true) END;
