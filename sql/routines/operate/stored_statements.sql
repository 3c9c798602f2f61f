-- A tick's work for the connections that have no planner. Returns what failed.
CREATE OR REPLACE FUNCTION retention._tend_stored_statements()
RETURNS text[]
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF retention._has_moved() THEN
        RETURN '{}';
    END IF;
    PERFORM retention._tend_stored_answers();
    DELETE FROM retention._trim WHERE trim_id IN (
        SELECT t.trim_id FROM retention._trim AS t
        WHERE NOT EXISTS (SELECT FROM retention._policy AS p WHERE p.name = t.policy) FOR UPDATE SKIP LOCKED);
    PERFORM retention._prepare_trims(NULL, is_tick => true);
    RETURN array_remove(ARRAY[retention._write_queued_log()], NULL);
END
$$;
