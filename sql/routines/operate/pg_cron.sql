-- Talking to pg_cron, which may live in another database of this server.

-- NULL if pg_cron is not loaded. Unlike current_setting(), this ignores a line in postgresql.conf with no library
-- behind it.
CREATE OR REPLACE FUNCTION retention._cron_setting(setting_name text)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT s.setting FROM pg_settings AS s WHERE s.name = 'cron.' || setting_name
$$;

CREATE OR REPLACE FUNCTION retention._cron_is_here()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron')
        AND retention._cron_setting('database_name') IS NOT DISTINCT FROM current_database()
$$;

CREATE OR REPLACE FUNCTION retention._cron_is_absent()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(retention._cron_setting('database_name'), current_database()) = current_database()
        AND NOT retention._cron_is_here()
$$;

-- The values of a job's nodename with which it reaches this server.
CREATE OR REPLACE FUNCTION retention._own_hosts()
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY[retention._cron_setting('host'), '', 'localhost', '127.0.0.1', '::1'] || ARRAY(
        SELECT btrim(d, ' "') FROM unnest(string_to_array(current_setting('unix_socket_directories'), ',')) AS d)
$$;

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
    home constant text := retention._cron_setting('database_name');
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
