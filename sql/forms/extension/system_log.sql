-- The second record of each change, outside the database.

-- NULL for the server's own log. A relative path starts at the data directory.
CREATE OR REPLACE FUNCTION retention._log_path(moment timestamptz)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    destination constant text := retention._setting('system_log');
    monthly constant text := to_char(moment AT TIME ZONE 'UTC', '"pg_retention-"YYYY-MM".jsonl"');
BEGIN
    RETURN CASE
        WHEN destination = 'monthly' THEN concat(retention._ask(
            'log.default_folder', jsonb_build_object('log_directory', current_setting('log_directory'))) #>> '{}',
            '/', monthly)
        WHEN destination LIKE 'file:%/' THEN substr(destination, 6) || monthly
        WHEN destination LIKE 'file:%' THEN substr(destination, 6)
    END;
END
$$;

CREATE OR REPLACE FUNCTION retention._write_log(path text, entries jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF path IS NULL THEN
        PERFORM retention._write_server_log(entry) FROM jsonb_array_elements(entries) AS entry;
    ELSE
        PERFORM retention._ask('log.append_entries', jsonb_build_object('path', path, 'entries', entries));
    END IF;
END
$$;

-- Higher thresholds would drop the line, and the caller's statement may hold a subject id.
CREATE OR REPLACE FUNCTION retention._write_server_log(entry jsonb)
RETURNS void
LANGUAGE plpgsql
SET log_min_messages = 'log'
SET log_min_error_statement = 'panic'
SET log_error_verbosity = 'terse'
AS $$
BEGIN
    RAISE LOG 'pg_retention: %', entry;
END
$$;

-- The default folder is made here, at an install, an update or a restore. A batch never makes it, since
-- it must fail when the folder has gone.
CREATE OR REPLACE FUNCTION retention._prepare_log()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    path constant text := retention._log_path(clock_timestamp());
    is_default constant boolean := retention._setting('system_log') = 'monthly';
    readiness record;
BEGIN
    IF path IS NULL THEN
        RETURN;
    END IF;
    SELECT * INTO readiness FROM jsonb_to_record(retention._ask('settings.prepare_log', jsonb_build_object(
        'path', path, 'is_default', is_default, 'log_directory', current_setting('log_directory'))))
        AS (obstacle text, is_in_data_directory boolean);
    IF readiness.obstacle IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('the system log "%s" cannot be written', path),
            DETAIL = readiness.obstacle,
            HINT = 'Nothing is purged until it can be.';
    ELSIF readiness.is_in_data_directory THEN
        RAISE WARNING USING
            MESSAGE = format('the system log "%s" is in the data directory', path),
            DETAIL = 'pg_rewind, or a new base backup, would replace it.',
            HINT = 'Give it a lasting folder outside, with retention.configure(system_log => ''file:/folder/'').';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._check_log_change(caller name)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT retention._is_superuser(caller) THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'only a superuser may change system_log',
            DETAIL = 'The server writes that file with its own rights.';
    END IF;
END
$$;
