-- The second record of each change. In the managed form the client writes it, in a folder of its own choosing.

-- Only the file's name.
CREATE OR REPLACE FUNCTION retention._log_path(moment timestamptz)
RETURNS text
LANGUAGE sql STABLE
AS $$ SELECT to_char(moment AT TIME ZONE 'UTC', '"pg_retention-"YYYY-MM".jsonl"') $$;

-- The reply comes once the lines are on the client's disk. Without it, the caller's change fails.
CREATE OR REPLACE FUNCTION retention._write_log(path text, entries jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._ask('log.append_entries', jsonb_build_object('path', path, 'entries', entries));
END
$$;

CREATE OR REPLACE FUNCTION retention._prepare_log()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    obstacle constant text := retention._ask('settings.prepare_log', '{}') ->> 'obstacle';
BEGIN
    IF obstacle IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = 'the system log cannot be written',
            DETAIL = obstacle,
            HINT = 'Nothing is purged until it can be. PG_RETENTION_LOG_DIR names its folder.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._check_log_change(caller name)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE feature_not_supported USING
        MESSAGE = 'system_log cannot be changed in the managed form',
        DETAIL = 'The command writes the log on its own machine, and takes no path from the server.',
        HINT = 'Name the folder in the command''s environment, as PG_RETENTION_LOG_DIR.';
END
$$;
