CREATE OR REPLACE FUNCTION retention.plan_subjects(name text, as_of timestamptz DEFAULT null, keep jsonb DEFAULT null)
RETURNS TABLE (
    policy text, target text, subject_kind text, subject_id text, affected bigint,
    counts_from timestamptz, eligible_at timestamptz
)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET work_mem = '32MB'
AS $$
DECLARE
    stored constant retention._policy := retention._named_policy(name);
    params constant jsonb := retention._run_parameters(as_of, keep);
    facts jsonb;
    query jsonb;
BEGIN
    PERFORM retention._bound_lock_waits();
    PERFORM retention._check_policy(stored, with_data => true, params => params);
    facts := retention._facts(stored, params);
    query := retention._ask('subjects.subjects_query', jsonb_build_object(
        'facts', facts, 'underestimated', retention._underestimated(facts),
        'timing', retention._expiry_facts(stored, params)));
    RETURN QUERY SELECT stored.name, stored.target, c.* FROM retention._query(
        NULL::retention._candidate, query -> 'context', query ->> 'statement', NULL,
        retention._held_ids(query -> 'held', params)) AS c;
END
$$;
COMMENT ON FUNCTION retention.plan_subjects IS
'Each subject that a policy would take rows from: how many, the time they count from and when they expired.';
