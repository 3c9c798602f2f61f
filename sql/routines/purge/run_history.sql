-- Without pg_monitor, PostgreSQL hides what another role's backend is doing, but not that it is in a transaction.
CREATE OR REPLACE FUNCTION retention._is_alive_but_hidden(run retention._run)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (
        SELECT FROM pg_stat_get_activity(run.pid) AS a
        WHERE a.backend_start IS NULL AND pg_get_userbyid(a.usesysid) = run.db_user
            AND EXISTS (SELECT FROM pg_locks AS l WHERE l.pid = run.pid)
            AND NOT EXISTS (SELECT FROM retention._run AS later WHERE later.pid = run.pid AND later.run_id > run.run_id))
$$;

-- Makes room for one more run. The audit and _policy_state do not depend on what goes.
CREATE OR REPLACE FUNCTION retention._trim_history()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    newest_to_go constant bigint := (
        SELECT r.run_id FROM retention._run AS r
        ORDER BY r.run_id DESC OFFSET retention._setting('runs_kept')::integer - 1 LIMIT 1);
    old_runs bigint[];
BEGIN
    IF newest_to_go IS NULL THEN
        RETURN;
    END IF;
    old_runs := ARRAY(
        SELECT r.run_id FROM retention._run AS r
        WHERE r.run_id <= newest_to_go AND (r.finished_at IS NOT NULL OR NOT retention._is_alive(r))
        FOR UPDATE SKIP LOCKED);
    DELETE FROM retention._stage WHERE run_id = ANY (old_runs);
    DELETE FROM retention._run WHERE run_id = ANY (old_runs);
END
$$;

-- Forgets what runs that have ended, or were interrupted, kept between their batches.
CREATE OR REPLACE FUNCTION retention._forget_held_ids()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    DELETE FROM retention._gathered WHERE ctid = ANY (ARRAY(
        SELECT g.ctid FROM retention._gathered AS g
        WHERE (SELECT retention._is_alive(r) FROM retention._run AS r WHERE r.run_id = g.run_id) IS NOT TRUE
        FOR UPDATE SKIP LOCKED));
END
$$;
