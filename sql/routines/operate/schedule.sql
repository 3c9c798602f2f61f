CREATE OR REPLACE FUNCTION retention.schedule(cron text DEFAULT '* * * * *', run_as text DEFAULT null)
RETURNS bigint
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN retention._schedule(cron, coalesce(run_as, current_user), current_user);
END
$$;
COMMENT ON FUNCTION retention.schedule IS
'Has pg_cron call retention.maintain() as the caller, by default every minute, and returns the job''s id.';

CREATE OR REPLACE FUNCTION retention._schedule(cron text, run_as text, caller retention._caller)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    -- pg_cron would cut a longer name short, and so could confuse two databases.
    job_name constant text := 'retention:' || CASE
        WHEN octet_length(current_database()::text) <= 53 THEN current_database()::text
        ELSE left(encode(sha256(convert_to(current_database(), 'UTF8')), 'hex'), 32) END;
    described constant jsonb := jsonb_build_object('cron', cron, 'run_as', run_as,
        'host', retention._cron_setting('host'), 'port', current_setting('port')::integer);
    job bigint;
BEGIN
    PERFORM retention._check_schedule(cron, run_as, caller);
    job := retention._job_like(cron, run_as);
    IF job IS NOT NULL THEN
        -- The job may be older than this record of it, or have outlived a restore.
        INSERT INTO retention._history (object, change, after) SELECT 'schedule', 'scheduled', described
        WHERE (retention._last_schedule()).after IS DISTINCT FROM described
            OR retention._is_restored_since(retention._last_schedule());
        RETURN job;
    END IF;
    -- Before the job exists, since another database commits it at once.
    IF (retention._last_schedule()).change IS NOT NULL THEN
        PERFORM retention._put_off_due_purges(NULL);
    ELSE
        PERFORM retention._restart_all_intervals();
    END IF;
    INSERT INTO retention._history (object, change, after) VALUES ('schedule', 'scheduled', described);
    -- One statement, so that a schedule which pg_cron refuses leaves the old job in place.
    RETURN retention._ask_cron(format(
        'SELECT cron.schedule_in_database(%L, %L, %L, %L, %L) '
        'FROM (SELECT count(cron.unschedule(jobid)) FROM %s) AS old WHERE old.count >= 0',
        job_name, cron, 'CALL retention.maintain()', current_database(), run_as, retention._our_jobs()));
END
$$;

-- The id of this database's job, if it is active and has this schedule and role (NULL for any), and this
-- server's present address. pg_cron writes the address into a job once, and never brings it up to date.
CREATE OR REPLACE FUNCTION retention._job_like(cron text, run_as text)
RETURNS bigint
LANGUAGE sql
AS $$
    SELECT retention._ask_cron(format(
        'SELECT min(jobid) FROM %s HAVING bool_and(active AND schedule = coalesce(%L, schedule)'
        ' AND username = coalesce(%L, username) AND nodename IN (%L, %L) AND nodeport = %s)',
        retention._our_jobs(),
        nullif(cron, CASE WHEN retention._is_catching_up() THEN (retention._last_schedule()).after ->> 'cron' END),
        run_as, retention._cron_setting('host'), '', current_setting('port')))
$$;

CREATE OR REPLACE FUNCTION retention._check_schedule(cron text, run_as text, caller name)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._assert_cron_can_tick();
    IF cron IS NULL THEN
        RAISE null_value_not_allowed
            USING MESSAGE = 'the schedule is NULL', HINT = 'Write it as cron does: "*/5 * * * *".';
    END IF;
    IF (run_as = caller OR retention._is_superuser(caller)) IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = 'only a superuser may schedule for another role';
    END IF;
    IF NOT has_function_privilege(run_as, 'retention.maintain(uuid, text)', 'EXECUTE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" may not call retention.maintain()', run_as),
            HINT = format('Call retention.grant_access(%L, ''operator'').', run_as);
    END IF;
    IF retention._setting('actor') IS NULL OR retention._setting('policy_ref') IS NULL THEN
        RAISE WARNING USING
            MESSAGE = 'scheduled purges will fail until actor and policy_ref are set',
            HINT = 'Call retention.configure(actor => ..., policy_ref => ...).';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention.unschedule()
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    was_scheduled constant boolean := (retention._last_schedule()).change IS NOT DISTINCT FROM 'scheduled';
    had_job boolean := false;
BEGIN
    -- A database that was restored to a server without pg_cron can still say that it expects no job.
    IF NOT (was_scheduled AND retention._cron_is_absent()) THEN
        had_job := retention._ask_cron('SELECT count(cron.unschedule(jobid)) FROM ' || retention._our_jobs()) > 0;
    END IF;
    INSERT INTO retention._history (object, change) SELECT 'schedule', 'unscheduled' WHERE had_job OR was_scheduled;
    RETURN had_job;
END
$$;
COMMENT ON FUNCTION retention.unschedule IS
'Removes this database''s job from pg_cron, and says whether there was one.';
