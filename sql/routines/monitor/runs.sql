-- The outcome of a run that has recorded none. A definer, since only privileged roles see other roles' sessions.
CREATE OR REPLACE FUNCTION retention._unfinished(run_id bigint)
RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT CASE
        WHEN r.finished_at IS NULL AND pg_is_in_recovery() THEN 'unknown'
        WHEN retention._is_alive(r) THEN 'running'
        ELSE 'interrupted' END
    FROM retention._run AS r WHERE r.run_id = _unfinished.run_id
$$;
