-- A pg_cron job names a host and a port. In a copy of the server, it still names the original.

-- The latest call of schedule() or unschedule(); all NULL if there was none.
CREATE OR REPLACE FUNCTION retention._last_schedule()
RETURNS retention._history
LANGUAGE sql STABLE
AS $$
    SELECT * FROM retention._history AS h WHERE h.object = 'schedule' AND h.name IS NULL
    ORDER BY h.change_id DESC LIMIT 1
$$;

-- A dump has the record of a job, but not a job that lives in another database.
CREATE OR REPLACE FUNCTION retention._is_restored_since(change retention._history)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (
        SELECT FROM retention._history AS h
        WHERE h.object = 'database' AND h.change_id > (_is_restored_since.change).change_id
            AND h.before -> 'database_identity' <> h.after -> 'database_identity')
$$;

-- Whether this server's own pg_cron opened this session; NULL if that cannot be told.
CREATE OR REPLACE FUNCTION retention._is_own_job(may_connect boolean)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._cron_is_absent() THEN
        RETURN false;
    ELSIF NOT (may_connect OR retention._cron_is_here()) THEN
        RETURN NULL;
    ELSIF retention._cron_setting('use_background_workers') = 'on' THEN
        RETURN false;
    ELSIF retention._cron_setting('log_run') = 'off' THEN
        RETURN retention._ask_cron(format(
            'SELECT count(*) FROM cron.job WHERE active AND database = %L AND command ~* %L',
            current_database(), 'retention\.maintain')) > 0;
    END IF;
    -- pg_cron records the session's process before it sends the command. That column has no index.
    RETURN retention._ask_cron(format(
        'SELECT count(*) FROM cron.job_run_details WHERE job_pid = %s AND end_time IS NULL'
        ' AND runid > (SELECT max(runid) - 10000 FROM cron.job_run_details)', pg_backend_pid())) > 0;
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    -- pg_cron's database is out of our reach, so its jobs are managed by hand.
    RETURN NULL;
END
$$;

-- Refuses a tick that another server's pg_cron has sent. Asking a pg_cron in another database takes a
-- connection, which is only worth it when something is about to be removed.
CREATE OR REPLACE FUNCTION retention._assert_own_job(may_connect boolean)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    is_unscheduled boolean;
BEGIN
    -- A background worker can only belong to this server.
    IF current_setting('application_name') <> 'pg_cron'
        OR (SELECT a.backend_type FROM pg_stat_get_activity(pg_backend_pid()) AS a) <> 'client backend' THEN
        RETURN;
    END IF;
    is_unscheduled := (retention._last_schedule()).change IS NOT DISTINCT FROM 'unscheduled';
    IF NOT coalesce(retention._is_own_job(may_connect OR is_unscheduled), NOT is_unscheduled) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'this tick comes from the pg_cron of another server',
            DETAIL = 'A copy of a server has its jobs, with the original''s host and port. Nothing was removed.',
            HINT = 'In the copy, call retention.unschedule(), or retention.schedule() to have the job run there.';
    END IF;
END
$$;
