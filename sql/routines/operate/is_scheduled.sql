CREATE OR REPLACE FUNCTION retention.is_scheduled(cron text DEFAULT null, run_as text DEFAULT null)
RETURNS boolean
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT retention._job_like(cron, run_as) IS NOT NULL
$$;
COMMENT ON FUNCTION retention.is_scheduled IS
'Whether pg_cron has an active job for this database, with this schedule and role if they are given.';
