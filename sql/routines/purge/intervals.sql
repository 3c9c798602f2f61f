-- When maintain() next purges by a policy, and since when it has gone without a purge.

-- A policy that failed or was cut short stays due, and so is tried again at each tick.
CREATE OR REPLACE FUNCTION retention._due_at(state retention._policy_state, purge_interval interval)
RETURNS timestamptz
LANGUAGE sql
AS $$
    SELECT purge_interval + coalesce(
        greatest(retention._unless_future(state.waits_from), retention._unless_future(state.last_success)),
        least(state.declared_at, clock_timestamp()))
$$;

-- Only a finished purge moves this. No pause, schedule or declaration does.
CREATE OR REPLACE FUNCTION retention._unpurged_since(state retention._policy_state)
RETURNS timestamptz
LANGUAGE sql
AS $$
    SELECT coalesce(retention._unless_future(state.last_success), least(state.declared_at, state.waits_from))
$$;

-- An unattended purge has nobody to ask for these.
CREATE OR REPLACE FUNCTION retention._lacks_attribution()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN retention._setting('actor') IS NULL OR retention._setting('policy_ref') IS NULL;
END
$$;

-- After a change that may remove more: maintain() lets a full interval pass before it purges by these policies.
CREATE OR REPLACE FUNCTION retention._restart_intervals(policies text[])
RETURNS void
LANGUAGE sql
AS $$
    UPDATE retention._policy_state SET waits_from = clock_timestamp() WHERE policy = ANY (policies)
$$;

-- The same for every policy, and for the audit's own period.
CREATE OR REPLACE FUNCTION retention._restart_all_intervals()
RETURNS void
LANGUAGE sql
AS $$
    UPDATE retention._policy_state SET waits_from = clock_timestamp();
    INSERT INTO retention._scheduler (audit_waits_from) VALUES (clock_timestamp())
    ON CONFLICT (only_row) DO UPDATE SET audit_waits_from = excluded.audit_waits_from;
$$;

-- Starting again does not purge at once: a purge that is due waits a full interval. But each purge is put
-- off only once, or a deployment that starts things every day would never see one. NULL means all policies.
CREATE OR REPLACE FUNCTION retention._put_off_due_purges(policies text[])
RETURNS void
LANGUAGE sql
AS $$
    UPDATE retention._policy_state AS s SET waits_from = clock_timestamp(), put_off_at = clock_timestamp()
    WHERE (policies IS NULL OR s.policy = ANY (policies))
        AND retention._due_at(s, retention._setting('purge_interval')::interval) <= clock_timestamp()
        AND (retention._unless_future(s.put_off_at) IS NULL OR s.put_off_at < s.last_success)
$$;

-- For a policy that has just been declared, or changed.
CREATE OR REPLACE FUNCTION retention._wait_after_declaring(policy_name text, removes_more boolean)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO retention._policy_state (policy) VALUES (policy_name) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM retention._take_over_from_dropped(policy_name);
    ELSIF removes_more THEN
        PERFORM retention._restart_intervals(ARRAY[policy_name]);
    ELSE
        PERFORM retention._put_off_due_purges(ARRAY[policy_name]);
    END IF;
    UPDATE retention._policy_state SET progress = NULL, problem = NULL, last_outcome = NULL WHERE policy = policy_name;
END
$$;

-- A policy that is dropped and declared again keeps the time since its last purge, so that status still sees it late.
CREATE OR REPLACE FUNCTION retention._take_over_from_dropped(policy_name text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    UPDATE retention._policy_state AS s
    SET declared_at = least(s.declared_at, greatest(earlier.first_declared, (
        SELECT max(r.finished_at) FROM retention._stage AS g JOIN retention._run AS r USING (run_id)
        WHERE g.policy = policy_name AND g.outcome = 'done')))
    FROM (
        SELECT min(h.changed_at), max(h.changed_at) FILTER (WHERE h.change = 'dropped')
        FROM retention._history AS h WHERE h.object = 'policy' AND h.name = policy_name
    ) AS earlier (first_declared, last_dropped)
    WHERE s.policy = policy_name
        AND earlier.last_dropped > clock_timestamp() - retention._setting('purge_interval')::interval;
END
$$;
