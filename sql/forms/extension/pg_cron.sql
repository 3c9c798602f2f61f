-- Reaching a pg_cron that lives in another database takes dblink, and so a superuser.

CREATE OR REPLACE FUNCTION retention._assert_cron_can_tick()
RETURNS void
LANGUAGE sql
AS $$ SELECT $$;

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
