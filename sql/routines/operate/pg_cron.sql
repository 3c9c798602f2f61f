-- Talking to pg_cron, which may live in another database of this server.

-- NULL for a setting that pg_settings would hide. That view is slow, since it formats every setting.
CREATE OR REPLACE FUNCTION retention._server_setting(setting_name text)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    -- A setting whose library is not loaded is a mere placeholder, and has this flag.
    RETURN CASE WHEN 'NOT_IN_SAMPLE' <> ALL (pg_settings_get_flags(setting_name)) THEN current_setting(setting_name) END;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN NULL;
END
$$;

-- NULL if pg_cron is not loaded. Unlike current_setting(), this ignores a line in postgresql.conf with no library
-- behind it.
CREATE OR REPLACE FUNCTION retention._cron_setting(setting_name text)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT retention._server_setting('cron.' || setting_name)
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
        SELECT btrim(d, ' "') FROM unnest(string_to_array(retention._server_setting('unix_socket_directories'), ',')) AS d)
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
