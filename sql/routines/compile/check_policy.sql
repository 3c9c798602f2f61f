-- Whether a policy still fits its tables, and what it would run.

-- What the query in `survey` finds wrong with most values of the clock; NULL if nothing.
CREATE OR REPLACE FUNCTION retention._clock_fault(policy retention._policy, survey jsonb, removed integer)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    -- Some thousands of rows, from all over the table.
    blocks_read constant integer := 100;
BEGIN
    RETURN retention._query(NULL::text, survey -> 'context', survey ->> 'implausible', (
        SELECT jsonb_build_object(
            'percent', 100.0 * blocks_read / greatest(sum(b.blocks::bigint), blocks_read), 'removed', removed)
        FROM jsonb_array_elements(retention._extent(to_regclass(policy.target)) -> 'blocks') AS b (blocks)));
EXCEPTION WHEN data_exception THEN
    -- One row fails the expression. The others are judged one by one, so they need not wait for it.
    RETURN NULL;
END
$$;

-- Whether the policy, as last declared, has this clock and unit, and has removed rows.
CREATE OR REPLACE FUNCTION retention._has_purged_by_clock(given retention._policy)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT (h.after -> 'clock', h.after -> 'expires_at', h.after -> 'clock_unit') IS NOT DISTINCT FROM
            (given.arguments -> 'clock', given.arguments -> 'expires_at', given.arguments -> 'clock_unit')
        AND EXISTS (
            SELECT FROM retention._audit AS a WHERE a.policy = given.name AND a.target = given.target AND a.affected > 0)
    FROM retention._history AS h WHERE h.object = 'policy' AND h.name = given.name AND h.after ->> 'type' IS NOT NULL
    ORDER BY h.change_id DESC LIMIT 1
$$;

-- Refuses a policy that would misread its times, above all by a clock_unit under which most are implausible.
CREATE OR REPLACE FUNCTION retention._assert_plausible(policy retention._policy, survey jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    column_name constant text := coalesce(policy.compiled -> 'clock', policy.compiled -> 'expires_at') ->> 'column';
    -- Once the good rows are gone, a few strays may be all that is left. Up to this many are then borne with.
    most_strays constant integer := 100;
    problem text;
BEGIN
    IF survey ->> 'implausible' IS NULL OR policy.arguments ->> 'clock_unit' IS NULL THEN
        RETURN;
    ELSIF pg_get_serial_sequence(policy.target, column_name) IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the clock of %s is a serial number, not a time', policy.target),
            HINT = 'Declare a column that holds times, or keep the newest rows with keep_newest and order_by.';
    END IF;
    problem := retention._clock_fault(policy, survey, 0);
    IF problem IS NOT NULL AND retention._has_purged_by_clock(policy) THEN
        problem := retention._clock_fault(policy, survey, most_strays);
    END IF;
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('with clock_unit "%s", the clock of %s %s in most rows',
                policy.arguments ->> 'clock_unit', policy.target, problem),
            HINT = 'Declare a column that holds times, with the unit and the time_zone that they are written in.';
    END IF;
END
$$;

-- A partition is judged with its whole table, so nothing is asked about one `relation` alone.
CREATE OR REPLACE FUNCTION retention._assert_unit_fits(
    policy retention._policy, params jsonb, relation oid DEFAULT null
)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF policy.compiled ->> 'clock_unit' IS NOT NULL AND relation IS NULL THEN
        PERFORM retention._assert_plausible(policy,
            retention._ask('purge.survey', jsonb_build_object('facts', retention._facts(policy, params))));
    END IF;
END
$$;

-- The statements of one batch over the whole table, in the order in which they run.
CREATE OR REPLACE FUNCTION retention._sample_statements(
    policy retention._policy, params jsonb, reads_ahead boolean, facts jsonb DEFAULT null
)
RETURNS TABLE (step text, statement text, context jsonb)
LANGUAGE sql
AS $$
    SELECT s.step, b.batch ->> s.step, b.batch -> 'context'
    FROM retention._ask('purge.samples', jsonb_build_object(
            'facts', coalesce(facts, retention._facts(policy, params)), 'reads_ahead', reads_ahead)) AS b (batch),
        unnest('{lock_tables, pick, lock, listing, change, remnants}'::text[]) WITH ORDINALITY AS s (step, place)
    WHERE b.batch ->> s.step IS NOT NULL
    ORDER BY s.place
$$;

-- Raises if the policy could not run, now or once a hold is placed. Reads rows only `with_data`.
-- A caller who has the policy's `facts`, as if every kind were held, can spare it gathering them.
CREATE OR REPLACE FUNCTION retention._check_policy(
    policy retention._policy, with_data boolean DEFAULT false, params jsonb DEFAULT null, facts jsonb DEFAULT null
)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    sample record;
BEGIN
    PERFORM retention._bound_lock_waits();
    params := coalesce(params, retention._run_parameters()) || '{"any_hold": true}';
    IF policy.type = 'partition' AND retention._checked_as_unrelated(policy, params, facts) THEN
        RETURN;
    END IF;
    -- Any pass may have to do without reading ahead, and then needs the most rights.
    FOR sample IN
        SELECT * FROM retention._sample_statements(policy, params, reads_ahead => false, facts => facts)
        WHERE step <> 'lock_tables'
    LOOP
        -- A standby cannot even plan a statement that writes.
        CONTINUE WHEN pg_is_in_recovery() AND sample.step <> 'remnants';
        PERFORM retention._command(sample.context, 'EXPLAIN ' || sample.statement);
    END LOOP;
    IF with_data THEN
        PERFORM retention._assert_unit_fits(policy, params);
    END IF;
END
$$;

-- Whether an error says nothing of the policy: a table was locked, or a standby cannot read an unlogged one.
CREATE OR REPLACE FUNCTION retention._hides_the_answer(code text)
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT code = '55P03' OR (code = '0A000' AND pg_is_in_recovery())
$$;

-- Whether an error says that the policy no longer fits, rather than that one attempt failed.
CREATE OR REPLACE FUNCTION retention._means_broken(code text)
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT (left(code, 2) IN ('42', '0A', '3F') OR code IN ('22023', '54000', '55000'))
        AND NOT retention._hides_the_answer(code)
$$;

-- Why the policy cannot run; NULL if it can, or if that cannot be told now.
CREATE OR REPLACE FUNCTION retention._problem_of(
    policy retention._policy, params jsonb DEFAULT null, facts jsonb DEFAULT null
)
RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._check_policy(policy, params => params, facts => facts);
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN CASE WHEN NOT retention._hides_the_answer(SQLSTATE) THEN SQLERRM END;
END
$$;

CREATE OR REPLACE FUNCTION retention._named_policy(policy_name text)
RETURNS retention._policy
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM retention._check_named_policies(ARRAY[policy_name]);
    RETURN (SELECT p FROM retention._policy AS p WHERE p.name = policy_name);
END
$$;

CREATE OR REPLACE FUNCTION retention.explain_policy(name text)
RETURNS text
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT format(
        E'-- One batch, run as %s. A real batch adds a range to its first condition.\n'
        '-- $1 has its inputs, $2 the held ids, $3 and $4 the rows locked by "pick".\n\n%s',
        min(s.context ->> 'role'), string_agg(format(E'-- %s\n%s;', s.step, s.statement), E'\n\n'))
        || coalesce(retention._explain_drop(retention._named_policy(name)), '')
    FROM retention._sample_statements(
        retention._named_policy(name), retention._run_parameters() || '{"any_hold": true}', reads_ahead => true) AS s
$$;
COMMENT ON FUNCTION retention.explain_policy IS 'The statements that one batch of a policy runs.';

-- A table that no key or link touches may never need a DELETE, so it is not asked to plan one: that would
-- lock every partition, and fail for a published table with no replica identity. False for any other table.
CREATE OR REPLACE FUNCTION retention._checked_as_unrelated(policy retention._policy, params jsonb, facts jsonb)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    parent constant oid := to_regclass(policy.target);
    lineage constant oid[] := retention._lineage(ARRAY[parent]);
    query jsonb;
BEGIN
    IF parent IS NULL OR retention._is_referenced(ARRAY[parent], lineage)
        OR NOT lineage @> retention._tables_around_partitions(parent, ARRAY[parent]) THEN
        RETURN false;
    END IF;
    query := retention._ask('purge.check_partition', jsonb_build_object('facts',
        coalesce(facts || jsonb_build_object('relation', parent::bigint), retention._facts(policy, params, parent))));
    PERFORM retention._command(query -> 'context', 'EXPLAIN ' || (query ->> 'statement'));
    RETURN true;
END
$$;

-- What explain_policy adds for a partition policy; NULL for any other.
CREATE OR REPLACE FUNCTION retention._explain_drop(policy retention._policy)
RETURNS text
LANGUAGE sql
AS $$
    SELECT E'\n\n-- That batch runs only on the default partition, and on an expired one that is not free.\n'
        '-- A free one is locked IN SHARE MODE, counted as below in ranges of blocks, and dropped.\n'
        || (retention._ask('purge.tallies', jsonb_build_object(
            'facts', retention._facts(policy, retention._run_parameters() || '{"any_hold": true}'),
            'partitions', ARRAY[NULL::bigint])) -> 0 ->> 'tally') || ';'
    WHERE policy.type = 'partition'
$$;
