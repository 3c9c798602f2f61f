-- status reads only a sample of a large table. So after each finished purge that may have left protected rows,
-- the whole table is searched for those whose children never go. That locks no row, and no hold waits for it.

-- The relations that keep rows which have been expired for `overdue_by`. NULL if no relation could.
CREATE OR REPLACE FUNCTION retention._keepers_of(facts jsonb, params jsonb, overdue_by interval)
RETURNS retention.finding[]
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    search constant jsonb := retention._ask('keepers.keeper_search', jsonb_build_object(
        'facts', facts, 'late_seconds', extract(epoch FROM overdue_by), 'readable', ARRAY(
            SELECT c.oid::bigint FROM jsonb_to_recordset(facts -> 'tables') AS t (oid oid) JOIN pg_class AS c USING (oid)
            WHERE has_table_privilege(facts #>> '{policy,author}', c.oid, 'SELECT') AND NOT c.relrowsecurity)));
    children retention._keeping;
    suspect jsonb;
    sieve jsonb;
    findings retention.finding[] := '{}';
BEGIN
    IF search IS NULL THEN
        RETURN NULL;
    END IF;
    FOR children IN
        SELECT * FROM retention._query(children, search -> 'context', search ->> 'statement', '{}',
            retention._held_ids(search -> 'held', params))
    LOOP
        suspect := search -> 'suspects' -> children.place;
        FOR sieve IN SELECT jsonb_array_elements(suspect -> 'sieves') LOOP
            SELECT * INTO children FROM retention._query(
                children, sieve -> 'context', sieve ->> 'statement', NULL, NULL, children.rels, children.tids);
        END LOOP;
        CONTINUE WHEN children.tids IS NULL;
        findings := findings || jsonb_populate_record(NULL::retention.finding, suspect -> 'finding');
    END LOOP;
    RETURN findings;
END
$$;

-- Rows that will be late by the next purge count too, from when they are, to within half an interval.
CREATE OR REPLACE FUNCTION retention._search_for_keepers(policy retention._policy, params jsonb)
RETURNS SETOF retention._found_stall
LANGUAGE plpgsql
AS $$
DECLARE
    moment constant timestamptz := params ->> 'as_of';
    half constant interval := retention._setting('purge_interval')::interval / 2;
    part record;
    facts jsonb;
    overdue_by interval;
    findings retention.finding[];
BEGIN
    FOR part IN
        SELECT NULL::oid AS oid, NULL::timestamptz AS due_at WHERE policy.type <> 'partition'
        UNION ALL
        SELECT d.oid, CASE WHEN d.is_expired THEN d.drops_at END
        FROM retention._describe_partitions(policy, params) AS d
        WHERE policy.type = 'partition' AND (d.is_expired OR d.expires_by_row)
    LOOP
        facts := retention._facts(policy, params || '{"with_rings": true}', part.oid);
        FOREACH overdue_by IN ARRAY ARRAY[retention._grace(), retention._grace() + half, retention._late_after()] LOOP
            EXIT WHEN part.due_at > moment - overdue_by;
            findings := retention._keepers_of(facts, params, overdue_by);
            EXIT WHEN coalesce(cardinality(findings), 0) = 0;
            RETURN QUERY SELECT policy.name, f.problem, f.target, f.fix, moment, moment + (retention._late_after() - overdue_by)
            FROM unnest(findings) AS f;
        END LOOP;
    END LOOP;
END
$$;

-- What stalls a policy whose pass has just ended. NULL if that cannot be told now.
CREATE OR REPLACE FUNCTION retention._stalls_after_pass(
    policy retention._policy, params jsonb, may_have_protected boolean, has_no_clock boolean
)
RETURNS retention._found_stall[]
LANGUAGE plpgsql
AS $$
DECLARE
    stalls retention._found_stall[] := '{}';
BEGIN
    IF may_have_protected THEN
        stalls := ARRAY(SELECT s FROM retention._search_for_keepers(policy, params) AS s);
    END IF;
    IF has_no_clock THEN
        stalls := stalls || ARRAY(SELECT s FROM retention._clock_stalls(policy, params) AS s);
    END IF;
    -- Rolling back frees the locks on this policy's tables before the next are taken.
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION
    WHEN SQLSTATE '@rolled_back@' THEN
        RETURN stalls;
    WHEN OTHERS THEN
        RAISE WARNING 'policy "%" was not searched for rows that never go: %', policy.name, SQLERRM;
        RETURN NULL;
END
$$;

-- Replaces the stalls of each policy that this run has finished.
CREATE OR REPLACE FUNCTION retention._record_stalls(finished_run bigint)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    done record;
    params jsonb;
    stalls retention._found_stall[];
    all_stalls retention._found_stall[];
    searched text[];
BEGIN
    FOR done IN
        SELECT p AS policy, p.name, retention._may_lack_clocks(p, s.no_clock) AS has_no_clock, CASE
            WHEN s.protected IS DISTINCT FROM 0 THEN true
            WHEN p.type = 'partition' THEN retention._is_referenced(
                ARRAY[to_regclass(p.target)::oid], retention._lineage(ARRAY[to_regclass(p.target)::oid]))
            -- The count may come from a sample.
            ELSE retention._ask('purge.may_have_protected', jsonb_build_object('cursor', g.progress))::boolean
            END AS may_have_protected
        FROM retention._stage AS g
        JOIN retention._policy AS p ON p.name = g.policy
        JOIN retention._policy_state AS s ON s.policy = g.policy
        WHERE g.run_id = finished_run AND g.outcome = 'done'
    LOOP
        stalls := '{}';
        IF done.may_have_protected OR done.has_no_clock THEN
            params := coalesce(params, retention._run_parameters());
            stalls := retention._stalls_after_pass(done.policy, params, done.may_have_protected, done.has_no_clock);
        END IF;
        CONTINUE WHEN stalls IS NULL;
        searched := searched || done.name;
        all_stalls := all_stalls || stalls;
    END LOOP;
    DELETE FROM retention._found_stall AS f
    WHERE f.policy = ANY (searched) OR NOT EXISTS (SELECT FROM retention._policy AS p WHERE p.name = f.policy);
    INSERT INTO retention._found_stall
    SELECT DISTINCT ON (f.policy, f.problem) * FROM unnest(all_stalls) AS f ORDER BY f.policy, f.problem, f.late_at
    ON CONFLICT DO NOTHING;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    -- Another purge is recording what it has found.
    RETURN;
END
$$;
