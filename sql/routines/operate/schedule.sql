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
    job bigint;
BEGIN
    PERFORM retention._check_schedule(cron, run_as, caller);
    job := retention._ask_cron(format(
        'SELECT min(jobid) FROM %s HAVING bool_and(active AND schedule = %L AND username = %L)',
        retention._our_jobs(), cron, run_as));
    IF job IS NOT NULL THEN
        RETURN job;
    END IF;
    -- Before the job exists, since another database commits it at once.
    PERFORM retention._restart_all_intervals();
    INSERT INTO retention._history (object, change, after)
    VALUES ('schedule', 'scheduled', jsonb_build_object('cron', cron, 'run_as', run_as));
    -- One statement, so that a schedule which pg_cron refuses leaves the old job in place.
    RETURN retention._ask_cron(format(
        'SELECT cron.schedule_in_database(%L, %L, %L, %L, %L) '
        'FROM (SELECT count(cron.unschedule(jobid)) FROM %s) AS old WHERE old.count >= 0',
        job_name, cron, 'CALL retention.maintain()', current_database(), run_as, retention._our_jobs()));
END
$$;

CREATE OR REPLACE FUNCTION retention._check_schedule(cron text, run_as text, caller name)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF cron IS NULL THEN
        RAISE null_value_not_allowed
            USING MESSAGE = 'the schedule is NULL', HINT = 'Write it as cron does: "*/5 * * * *".';
    END IF;
    IF (run_as = caller OR retention._is_superuser(caller)) IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = 'only a superuser may schedule for another role';
    END IF;
    IF NOT has_function_privilege(run_as, 'retention.maintain()', 'EXECUTE') THEN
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
BEGIN
    IF retention._ask_cron('SELECT count(cron.unschedule(jobid)) FROM ' || retention._our_jobs()) = 0 THEN
        RETURN false;
    END IF;
    INSERT INTO retention._history (object, change) VALUES ('schedule', 'unscheduled');
    RETURN true;
END
$$;
COMMENT ON FUNCTION retention.unschedule IS
'Removes this database''s job from pg_cron, and says whether there was one.';

CREATE OR REPLACE FUNCTION retention._our_jobs()
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('cron.job WHERE database = %L AND command = %L', current_database(), 'CALL retention.maintain()')
$$;

-- Runs a query for one number in the database where pg_cron lives.
CREATE OR REPLACE FUNCTION retention._ask_cron(query text)
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    -- pg_settings leaves out a setting that is in postgresql.conf with no library behind it.
    home constant text := (SELECT setting FROM pg_settings WHERE name = 'cron.database_name');
    answer bigint;
BEGIN
    IF home IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'pg_cron is not loaded in this server',
            HINT = 'Add pg_cron to shared_preload_libraries and restart, or run "pg-retention maintain --loop".';
    ELSIF home <> current_database() THEN
        RETURN retention._ask_cron_in(home, query);
    ELSIF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
        PERFORM retention._refuse_without_cron(home);
    END IF;
    EXECUTE query INTO answer;
    RETURN answer;
END
$$;

CREATE OR REPLACE FUNCTION retention._ask_cron_in(home text, query text)
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    through_dblink text;
    answer bigint;
    cause text;
BEGIN
    SET LOCAL client_min_messages = warning;
    CREATE EXTENSION IF NOT EXISTS dblink SCHEMA retention;
    SELECT format('SELECT * FROM %s.dblink($1, $2) AS reply (answer bigint)', extnamespace::regnamespace)
    INTO through_dblink FROM pg_extension WHERE extname = 'dblink';
    EXECUTE through_dblink INTO answer
    USING retention._loopback(home), 'SELECT count(*) FROM pg_extension WHERE extname = ''pg_cron''';
    IF answer = 0 THEN
        PERFORM retention._refuse_without_cron(home);
    END IF;
    EXECUTE through_dblink INTO answer USING retention._loopback(home), query;
    -- dblink was only borrowed: rolling the block back removes it again.
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION
    WHEN SQLSTATE '@rolled_back@' THEN
        RETURN answer;
    WHEN connection_exception OR undefined_file OR feature_not_supported THEN
        GET STACKED DIAGNOSTICS cause = PG_EXCEPTION_DETAIL;
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('could not reach pg_cron in database "%s": %s', home, SQLERRM),
            DETAIL = cause,
            HINT = format(
                'Install dblink and let role "%s" connect there over the local socket. '
                'Or manage the job there yourself: '
                'SELECT cron.schedule_in_database(%L, ''* * * * *'', ''CALL retention.maintain()'', %L, %L).',
                current_user, 'retention:' || current_database(), current_database(), session_user);
END
$$;

-- A connection string for another database of this server.
CREATE OR REPLACE FUNCTION retention._loopback(database_name text)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT string_agg(format('%s=''%s''', keyword, regexp_replace(value, '([''\\])', '\\\1', 'g')), ' ')
    FROM (VALUES
        ('host', coalesce(nullif(btrim(split_part(current_setting('unix_socket_directories'), ',', 1), ' "'), ''),
            'localhost')),
        ('port', current_setting('port')),
        ('dbname', database_name),
        ('user', current_user::text),
        ('connect_timeout', '10'),
        ('options', '-c search_path=pg_catalog -c statement_timeout=30s')
    ) AS parameter (keyword, value)
$$;

CREATE OR REPLACE FUNCTION retention._refuse_without_cron(home text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('extension "pg_cron" is not created in database "%s"', home),
        HINT = 'Run CREATE EXTENSION pg_cron there, as a superuser.';
END
$$;
