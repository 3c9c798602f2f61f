-- What doctor() finds in one policy and its tables.

-- A `probe` is given only if it found the policy in order, which then need not be checked and sampled again.
CREATE OR REPLACE FUNCTION retention._examine_policy(
    policy retention._policy, params jsonb, locked oid[], probe retention._probe
)
RETURNS SETOF retention.finding
LANGUAGE plpgsql
-- A custom plan would copy the facts into each statement that names them.
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    facts constant jsonb := retention._facts(policy, params);
    tables constant oid[] := ARRAY(SELECT (jsonb_array_elements(facts -> 'tables') ->> 'oid')::oid);
    may_read boolean := NOT tables && locked;
    problem text;
    walk jsonb;
    examined jsonb;
BEGIN
    RETURN QUERY SELECT * FROM retention._examine_row_security(policy, tables);
    problem := retention._problem_of(policy, params, facts) WHERE may_read AND probe.policy IS NULL;
    BEGIN
        RETURN QUERY SELECT 'info', policy.target, format(
            'policy "%s" was checked only in part, since another session has locked its tables', policy.name), NULL
        WHERE NOT may_read;
        may_read := may_read AND problem IS NULL;
        IF may_read AND policy.type <> 'partition' THEN
            walk := retention._ask('doctor.walk_scan', jsonb_build_object('facts', facts));
        END IF;
        examined := retention._ask('doctor.examine_policy', jsonb_build_object(
            'facts', facts, 'details', retention._table_details(tables),
            'plan', retention._plan_without_sort(walk -> 'context', walk ->> 'ordered_scan'),
            'kinds', ARRAY(SELECT DISTINCT s.kind FROM retention._subject AS s ORDER BY 1)));
        RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::retention.finding, examined -> 'findings');
        IF policy.type = 'partition' THEN
            RETURN QUERY SELECT * FROM retention._examine_partitions(policy, examined -> 'context', may_read);
        END IF;
        IF may_read THEN
            RETURN QUERY SELECT * FROM retention._examine_progress(policy, params, probe);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        IF retention._hides_the_answer(SQLSTATE) THEN
            RETURN QUERY
            SELECT 'info', policy.target, format('policy "%s" was not checked: %s', policy.name, SQLERRM), NULL;
        ELSE
            problem := coalesce(problem, SQLERRM);
        END IF;
    END;
    RETURN QUERY SELECT 'error', policy.target, format('policy "%s" is broken: %s', policy.name, problem), CASE
        WHEN to_regclass(policy.target) IS NULL AND retention._oids_are_ours()
            AND NOT EXISTS (SELECT FROM pg_class AS c WHERE c.oid = policy.target_oid)
        THEN format('SELECT retention.drop_policy(%L);', policy.name) END
    WHERE problem IS NOT NULL;
END
$$;

-- The stalls that a sample of the rows shows.
CREATE OR REPLACE FUNCTION retention._examine_progress(policy retention._policy, params jsonb, probe retention._probe)
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    state constant retention._policy_state := (
        SELECT s FROM retention._policy_state AS s WHERE s.policy = _examine_progress.policy.name);
BEGIN
    IF probe.policy IS NULL THEN
        probe := retention._sample_policy(policy, params);
    END IF;
    RETURN QUERY SELECT * FROM unnest(probe.stalls);
    RETURN QUERY
    SELECT 'error', policy.target, format('policy "%s" has rows that are overdue for its purge', policy.name),
        CASE WHEN retention._paused_because(policy.name) IS NULL
            THEN format('CALL retention.purge(confirm => true, policies => ARRAY[%L]);', policy.name) END
    WHERE CASE
        WHEN retention._unpurged_since(state) < now() - retention._late_after()
            THEN probe.overdue_by > '0' OR NOT probe.is_exact
        WHEN probe.overdue_by > retention._late_after() AND state.last_success IS NOT NULL
            AND coalesce(state.stuck, 0) = 0 THEN retention._has_left_rows(policy, params) END;
EXCEPTION WHEN data_exception THEN
    RETURN NEXT ROW('error'::text, policy.target,
        format('policy "%s" fails on some of its rows: %s', policy.name, SQLERRM),
        format('SELECT retention.explain_policy(%L);', policy.name));
END
$$;

CREATE OR REPLACE FUNCTION retention._examine_row_security(policy retention._policy, tables oid[])
RETURNS SETOF retention.finding
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY
    SELECT CASE WHEN bypasses THEN 'info' ELSE 'warning' END, c.oid::regclass::text,
        format(CASE
            WHEN bypasses THEN 'its row security does not apply to purges as %I, which reach every tenant''s rows'
            ELSE 'row security could hide held rows from %I, so a policy that reads this table as that role fails'
        END, r.rolname),
        CASE WHEN NOT bypasses THEN format('ALTER ROLE %I BYPASSRLS;', r.rolname) END
    FROM pg_class AS c, pg_roles AS r, LATERAL (
        SELECT r.rolsuper OR r.rolbypassrls
            OR (pg_has_role(r.oid, c.relowner, 'USAGE') AND NOT c.relforcerowsecurity)) AS b (bypasses)
    WHERE c.oid = ANY (tables) AND c.relrowsecurity AND r.rolname = policy.author
        AND (NOT c.relispartition OR c.oid = to_regclass(policy.target));
END
$$;

CREATE OR REPLACE FUNCTION retention._examine_partitions(policy retention._policy, context jsonb, may_read boolean)
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    found constant jsonb := retention._ask('gaps.partition_gaps', jsonb_build_object(
        'table', retention._required_layout(policy), 'now', retention._microseconds(now())));
    default_partition constant regclass := (found ->> 'default_partition')::oid;
BEGIN
    RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::retention.finding, found -> 'findings');
    IF default_partition IS NULL THEN
        RETURN;
    END IF;
    -- Past its first blocks, the statistics have to tell.
    IF (SELECT retention._query(NULL::boolean, context, format(
            'SELECT EXISTS (SELECT FROM %s AS t WHERE t.ctid < ''(1000,0)'')', default_partition)) WHERE may_read)
        OR EXISTS (SELECT FROM pg_class AS c
            WHERE c.oid = default_partition AND c.reltuples > 0 AND (c.relpages > 1000 OR NOT may_read)) THEN
        RETURN NEXT ROW('warning'::text, default_partition::text,
            'the default partition has rows: they expire one by one, and each new partition has to read them'::text,
            CASE WHEN (found -> 'lacks_partitions')::boolean THEN 'CALL retention.create_partitions();' END);
    END IF;
END
$$;
