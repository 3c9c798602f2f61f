-- What can be done for a trim's lines without Python: it fails if the log's folder is gone, and the server's own
-- log has the record until they are written out.
CREATE OR REPLACE FUNCTION retention._log_ahead(path text, entries jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF path LIKE '%/%' AND (pg_stat_file(substring(path FROM '^.*/'), true)).isdir IS NOT TRUE THEN
        RAISE io_error USING
            MESSAGE = format('could not write the system log "%s"', path),
            DETAIL = 'Its folder does not exist.',
            HINT = 'Repair the log, or choose another with retention.configure(system_log => ...).';
    END IF;
    PERFORM retention._write_log(NULL, entries);
END
$$;
