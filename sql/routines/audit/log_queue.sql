-- Only the planner can write the system log, and a trim has none. So its lines are committed with its change, and
-- the next tick or purge writes them out.

CREATE OR REPLACE FUNCTION retention._queue_for_log(path text, entries jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._log_ahead(path, entries);
    INSERT INTO retention._log_queue (path, entries) SELECT path, entries WHERE path IS NOT NULL;
END
$$;

-- Returns why it could not be written; NULL if it was.
CREATE OR REPLACE FUNCTION retention._write_queued_log()
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    -- The rest waits for the next call, so that these fit in memory.
    taken constant uuid[] := ARRAY(
        SELECT q.queue_id FROM retention._log_queue AS q ORDER BY q.has_failed DESC LIMIT 200000 FOR UPDATE SKIP LOCKED);
    file record;
BEGIN
    IF taken = '{}' THEN
        RETURN NULL;
    END IF;
    FOR file IN
        WITH queued AS (DELETE FROM retention._log_queue AS q WHERE q.queue_id = ANY (taken) RETURNING q.*)
        SELECT q.path, bool_or(q.has_failed) AS has_failed,
            jsonb_agg(e.entry ORDER BY e.entry ->> 'purged_at') AS entries
        FROM queued AS q, jsonb_array_elements(q.entries) AS e (entry) GROUP BY q.path
    LOOP
        -- A folder that has failed may have been replaced since.
        PERFORM retention._write_log(
            CASE WHEN file.has_failed THEN retention._log_path(now()) ELSE file.path END, file.entries);
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    UPDATE retention._log_queue AS q SET has_failed = true WHERE q.queue_id = taken[1];
    RETURN 'the lines of trims could not be written to the system log: ' || SQLERRM;
END
$$;

-- Nothing is removed while the log cannot be written.
CREATE OR REPLACE FUNCTION retention._log_queue_is_stuck()
RETURNS boolean
LANGUAGE plpgsql STABLE
-- Under SERIALIZABLE, a scan of the whole table would make concurrent trims conflict.
SET enable_seqscan = off
AS $$
BEGIN
    RETURN EXISTS (SELECT FROM retention._log_queue AS q WHERE q.has_failed);
END
$$;

-- Whether a line has waited for longer than a purge may.
CREATE OR REPLACE FUNCTION retention._log_queue_is_overdue()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT (min(q.queued_at) < statement_timestamp()
        - greatest('1 hour', 1.5 * (SELECT retention._setting('purge_interval')::interval))) IS TRUE
    FROM retention._log_queue AS q
$$;

-- The queued lines, as _read_log() gives the written ones.
CREATE OR REPLACE FUNCTION retention._queued_lines()
RETURNS TABLE (audit_id uuid, digest text, affected numeric, origin text, xid xid8, purged_at timestamptz)
LANGUAGE sql STABLE
AS $$
    SELECT e.* FROM retention._log_queue AS q, jsonb_to_recordset(q.entries)
        AS e (audit_id uuid, digest text, affected numeric, origin text, xid xid8, purged_at timestamptz)
$$;
