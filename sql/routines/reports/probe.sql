-- What each policy's tables say now: whether it still fits them, and what is overdue.

CREATE OR REPLACE FUNCTION retention._probe_policy(policy retention._policy, params jsonb)
RETURNS retention._probe
LANGUAGE plpgsql
AS $$
DECLARE
    probe retention._probe;
    covered_until timestamptz;
    running_out boolean;
BEGIN
    BEGIN
        IF policy.type = 'partition' THEN
            -- First, since it needs no lock, and matters most when the table is locked.
            SELECT * INTO covered_until, running_out
            FROM jsonb_to_record(retention._ask('partitions.time_covered', jsonb_build_object(
                'table', retention._required_layout(policy), 'now', retention._microseconds(now()))))
                AS c (covered_until timestamptz, running_out boolean);
        END IF;
        PERFORM retention._check_policy(policy, params => params);
        probe := retention._sample_policy(policy, params);
        -- Rolling back frees the locks on this policy's tables before the next are taken.
        RAISE SQLSTATE '@rolled_back@';
    EXCEPTION WHEN OTHERS THEN
        IF SQLSTATE <> '@rolled_back@' AND NOT retention._hides_the_answer(SQLSTATE) THEN
            probe.is_broken := retention._means_broken(SQLSTATE);
            probe.problem := SQLERRM;
        END IF;
    END;
    probe.policy := policy.name;
    probe.covered_until := covered_until;
    probe.running_out := running_out;
    RETURN probe;
END
$$;

-- Policies that are all in order are probed together. If one is not, each is probed alone.
CREATE OR REPLACE FUNCTION retention._probe_together(policies retention._policy[], tables oid[], params jsonb)
RETURNS retention._probe[]
LANGUAGE plpgsql
AS $$
DECLARE
    is_published constant boolean := EXISTS (SELECT FROM pg_publication);
    probes retention._probe[];
BEGIN
    -- A standby cannot even plan a statement that writes.
    probes := ARRAY(
        SELECT s FROM retention._sample(policies, tables, params, with_checks => NOT pg_is_in_recovery()) AS s);
    PERFORM retention._check_policy(p, params => params)
    FROM unnest(policies) AS p JOIN unnest(probes) AS s ON s.policy = p.name
    WHERE NOT (s.is_checked AND (p.type = 'clear' OR has_table_privilege(p.author, p.target, 'DELETE')) AND CASE
        WHEN is_published THEN NOT EXISTS (SELECT FROM retention._publications(ARRAY[to_regclass(p.target)::oid]))
        ELSE true END);
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION
    WHEN SQLSTATE '@rolled_back@' THEN
        RETURN probes;
    WHEN OTHERS THEN
        RETURN ARRAY(SELECT retention._probe_policy(p, params) FROM unnest(policies) AS p);
END
$$;

CREATE OR REPLACE FUNCTION retention._probe_all(params jsonb, with_partitioned boolean DEFAULT true)
RETURNS SETOF retention._probe
LANGUAGE plpgsql
AS $$
DECLARE
    -- Each table and index of a group is locked at once, and the planner's work on a policy grows with its group.
    group_size constant integer := 25;
    together record;
BEGIN
    FOR together IN
        WITH related AS (SELECT unnest(ARRAY[r.parent, r.child]) AS rel FROM retention._relations() AS r),
        live AS (
            SELECT p AS stored, p.name, p.type, t.rel,
                t.rel IN (SELECT rel FROM related) OR pg_partition_root(t.rel) IS NOT NULL AS is_related,
                (row_number() OVER (PARTITION BY p.type = 'partition' ORDER BY p.target) - 1) / group_size AS place
            FROM retention._policy AS p, LATERAL (SELECT to_regclass(p.target)::oid OFFSET 0) AS t (rel)
            WHERE (t.rel IS NOT NULL OR NOT retention._is_of_dropped_tenant(p.target, p.target_oid))
                AND (with_partitioned OR p.type <> 'partition'))
        SELECT l.type = 'partition' AS is_partitioned, array_agg(l.stored) AS policies,
            array_agg(l.rel) FILTER (WHERE NOT l.is_related) AS loners,
            array_agg(DISTINCT l.rel) FILTER (WHERE l.is_related) AS seeds
        FROM live AS l GROUP BY 1, l.place
    LOOP
        IF together.is_partitioned THEN
            RETURN QUERY SELECT r.* FROM unnest(together.policies) AS p, retention._probe_policy(p, params) AS r;
        ELSE
            RETURN QUERY SELECT * FROM unnest(retention._probe_together(together.policies, together.loners || ARRAY(
                SELECT DISTINCT unnest(retention._tables_around(s)) FROM unnest(together.seeds) AS s), params));
        END IF;
    END LOOP;
END
$$;

-- Whether the last purge, which succeeded, left late rows that it should have taken. Rows that were written or
-- freed since are not its fault.
CREATE OR REPLACE FUNCTION retention._has_left_rows(policy retention._policy, params jsonb)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    -- A pass may take several runs. It began no sooner than the run after the last pass but one.
    earlier constant bigint := (
        SELECT s.run_id FROM retention._stage AS s WHERE s.policy = _has_left_rows.policy.name AND s.outcome = 'done'
        ORDER BY s.run_id DESC OFFSET 1 LIMIT 1);
    began retention._run;
    has_left boolean;
BEGIN
    SELECT r.* INTO began FROM retention._stage AS s JOIN retention._run AS r USING (run_id)
    WHERE s.policy = _has_left_rows.policy.name AND s.run_id > coalesce(earlier, 0) ORDER BY s.run_id LIMIT 1;
    IF NOT FOUND OR began.terms -> 'keep' <> '{}'
        -- No sample can foresee that a row's trigger would reach a held row.
        OR (SELECT s.held_by_triggers > 0 FROM retention._policy_state AS s WHERE s.policy = _has_left_rows.policy.name)
        OR EXISTS (SELECT FROM retention._hold AS h
            WHERE retention._unless_future(h.released_at) >= (began.terms ->> 'as_of')::timestamptz)
        OR EXISTS (SELECT FROM retention._history AS h
            WHERE h.change_id > (began.terms -> 'version')::bigint
                AND h.object NOT IN ('pause', 'schedule', 'setting', 'access')
                AND retention._unless_future(h.changed_at) >= (began.terms ->> 'as_of')::timestamptz) THEN
        RETURN false;
    END IF;
    has_left := (retention._sample_policy(policy, params, (began.terms -> 'horizon')::bigint)).overdue_by
        > retention._late_after();
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' OR lock_not_available THEN
    RETURN has_left IS TRUE;
END
$$;

-- All that status needs the planner for.
CREATE OR REPLACE FUNCTION retention._fresh_probes()
RETURNS SETOF retention._last_probe
LANGUAGE plpgsql
AS $$
DECLARE
    params constant jsonb := retention._parameters_at();
    moment constant timestamptz := params ->> 'as_of';
    late_after constant interval := retention._late_after();
BEGIN
    RETURN QUERY
    SELECT e.policy, e, CASE WHEN e.overdue_by > late_after AND e.stalls = '{}' THEN (
            SELECT retention._has_left_rows(p, params)
            FROM retention._policy AS p JOIN retention._policy_state AS s ON s.policy = p.name
            WHERE p.name = e.policy AND retention._unless_future(s.last_success) >= moment - late_after
        ) END IS TRUE, moment
    FROM retention._probe_all(params) AS e;
END
$$;

CREATE OR REPLACE FUNCTION retention._store_probes()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    probes constant retention._last_probe[] := ARRAY(SELECT p FROM retention._fresh_probes() AS p ORDER BY p.policy);
BEGIN
    INSERT INTO retention._last_probe AS l SELECT * FROM unnest(probes)
    ON CONFLICT (policy) DO UPDATE SET (probe, has_left_rows, probed_at)
        = (excluded.probe, excluded.has_left_rows, excluded.probed_at);
    DELETE FROM retention._last_probe AS l WHERE l.policy NOT IN (SELECT p.policy FROM unnest(probes) AS p);
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    -- Another tick is storing the same.
    RETURN;
END
$$;

-- Without the planner, what the last tick or purge stored. A policy that has been declared or changed since has an
-- empty probe, which is as old as that declaration.
CREATE OR REPLACE FUNCTION retention._probes()
RETURNS SETOF retention._last_probe
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._has_planner() THEN
        RETURN QUERY SELECT * FROM retention._fresh_probes();
        RETURN;
    END IF;
    RETURN QUERY
    SELECT p.name, l.probe, l.has_left_rows IS TRUE, coalesce(l.probed_at, least(p.changed_at, statement_timestamp()))
    FROM retention._policy AS p
    LEFT JOIN retention._last_probe AS l ON l.policy = p.name AND l.probed_at BETWEEN p.changed_at AND clock_timestamp()
    WHERE NOT retention._is_of_dropped_tenant(p.target, p.target_oid);
END
$$;
