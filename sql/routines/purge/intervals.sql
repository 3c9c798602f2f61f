-- When maintain() next purges by a policy.

-- A policy that failed or was cut short stays due, and so is tried again at each tick.
CREATE OR REPLACE FUNCTION retention._due_at(state retention._policy_state)
RETURNS timestamptz
LANGUAGE sql STABLE
AS $$
    SELECT greatest(state.waits_from, state.last_success) + retention._setting('purge_interval')::interval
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

-- maintain() then lets a full interval pass before it purges by these policies.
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
