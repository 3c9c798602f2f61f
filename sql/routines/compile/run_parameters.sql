-- The parameters of one plan or run: its moment, its cutoffs and its plan id.

-- Every transaction before this one that could write in this database has ended.
CREATE OR REPLACE FUNCTION retention._xmin_horizon()
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    taken constant pg_snapshot := pg_current_snapshot();
BEGIN
    -- A standby's snapshot does not list the transactions in progress.
    IF pg_is_in_recovery() OR pg_snapshot_xmin(taken) = pg_snapshot_xmax(taken) THEN
        RETURN pg_snapshot_xmin(taken)::text::bigint;
    END IF;
    RETURN least(pg_snapshot_xmax(taken), (
        SELECT min(x.id) FROM pg_snapshot_xip(taken) AS x (id)
        WHERE NOT EXISTS (
            SELECT FROM pg_stat_activity AS a
            WHERE a.backend_xid = x.id::xid AND a.datname <> current_database())))::text::bigint;
END
$$;

-- Changes with every change to a policy, subject, link, minimum, erasure rule or archive.
CREATE OR REPLACE FUNCTION retention._declarations_version()
RETURNS bigint
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (SELECT coalesce(max(h.change_id), 0) FROM retention._history AS h
        WHERE h.object IN ('policy', 'subject', 'link', 'minimum', 'erasure_rule', 'archive'));
END
$$;

-- What the planner needs of every policy to work out periods.
CREATE OR REPLACE FUNCTION retention._compiled_policies()
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(jsonb_object_agg(p.name, p.compiled - '{clock, only_if, row_keep, set_to}'::text[]), '{}')
    FROM retention._policy AS p
$$;

-- The cutoffs, which are all the parameters that a report needs if no purge can follow from it.
CREATE OR REPLACE FUNCTION retention._parameters_at(
    moment timestamptz DEFAULT greatest(now(), statement_timestamp()), keep jsonb DEFAULT null
)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN retention._ask('run.resolve_periods', jsonb_build_object(
        'policies', retention._compiled_policies(), 'as_of', retention._microseconds(moment), 'keep', keep));
END
$$;

CREATE OR REPLACE FUNCTION retention._run_parameters(
    as_of timestamptz DEFAULT null, keep jsonb DEFAULT null, plan_id text DEFAULT null, policies text[] DEFAULT null
)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    present constant timestamptz := greatest(now(), statement_timestamp());
    version constant bigint := retention._declarations_version();
    token jsonb;
    moment timestamptz := coalesce(as_of, present);
    horizon bigint := retention._xmin_horizon();
    params jsonb;
    sealed jsonb;
BEGIN
    IF plan_id IS NOT NULL THEN
        token := retention._ask('run.read_plan_id', jsonb_build_object('plan_id', plan_id));
        moment := timestamptz 'epoch' + format('%s microseconds', token -> 'as_of')::interval;
        -- A row's xmin has only 32 bits to compare.
        IF moment > present
            OR pg_snapshot_xmax(pg_current_snapshot())::text::bigint - (token -> 'horizon')::bigint > 1e9 THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = 'the plan is too old, or from the future', HINT = 'Plan again.';
        END IF;
        horizon := (token -> 'horizon')::bigint;
    ELSIF moment NOT BETWEEN '1970-01-02' AND '3000-01-01' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('as_of "%s" is out of range', as_of), HINT = 'Give a time between 1970 and 3000.';
    END IF;
    PERFORM retention._check_named_policies(policies);
    params := retention._parameters_at(moment, keep);
    sealed := jsonb_build_object(
        'basis', retention._database_identity() || '/' || version, 'keep', params -> 'keep', 'selected', policies);
    IF plan_id IS NOT NULL THEN
        PERFORM retention._ask('run.check_plan_id', sealed || jsonb_build_object('plan_id', plan_id));
    ELSIF moment <= present THEN
        plan_id := retention._ask('run.issue_plan_id', sealed || jsonb_build_object(
            'as_of', retention._microseconds(moment), 'horizon', horizon)) #>> '{}';
    END IF;
    RETURN params || jsonb_build_object(
        'plan_id', plan_id, 'horizon', horizon, 'version', version,
        -- A hold that was active when the plan was made binds its purge, even if released since.
        'released_after', CASE WHEN moment < present THEN moment ELSE clock_timestamp() END,
        'released_from_xid', token -> 'horizon');
END
$$;

CREATE OR REPLACE FUNCTION retention._cutoff(policy_name text, params jsonb)
RETURNS timestamptz
LANGUAGE sql STABLE
AS $$
    SELECT (params -> 'cutoffs' ->> policy_name)::timestamptz
$$;

-- A SET NULL or SET DEFAULT key protects its parent where a column of it is required, or is referred to in turn.
CREATE OR REPLACE FUNCTION retention._keys_that_cannot_unset()
RETURNS TABLE (parent oid, child oid)
LANGUAGE plpgsql STABLE
ROWS 10
AS $$
BEGIN
    -- The query below is slow to plan, and few schemas have such a key.
    IF NOT EXISTS (SELECT FROM pg_constraint AS k WHERE k.confdeltype = 'n' OR k.confdeltype = 'd') THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT retention._root(k.confrelid), retention._root(k.conrelid) FROM pg_constraint AS k
    WHERE k.contype = 'f' AND k.conparentid = 0 AND CASE WHEN k.confdeltype IN ('n', 'd') THEN EXISTS (
        SELECT FROM unnest(retention._column_names(k.conrelid, coalesce(k.confdelsetcols, k.conkey))) AS c (name),
            unnest(retention._family(k.conrelid)) AS t (oid), LATERAL (
                SELECT * FROM pg_attribute AS a WHERE a.attrelid = t.oid AND a.attname = c.name::name OFFSET 0) AS a
        WHERE (a.attnotnull AND NOT (k.confdeltype = 'd' AND a.atthasdef)) OR EXISTS (
            SELECT FROM pg_depend AS d JOIN pg_constraint AS f ON f.oid = d.objid
            WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid AND d.refobjsubid = a.attnum
                AND d.classid = 'pg_constraint'::regclass AND f.confrelid = t.oid AND a.attnum = ANY (f.confkey))
    ) END;
END
$$;

-- `follows` are the earlier policies that touch the same tables; `followed` says that a later one does.
-- `freed_by` is a later policy that removes rows which protect this one's. `changes` are the tables that it can change.
CREATE OR REPLACE FUNCTION retention._in_order(policies text[], with_changes boolean DEFAULT false)
RETURNS TABLE (policy text, follows text[], followed boolean, freed_by text, changes oid[], place bigint)
LANGUAGE sql
AS $$
    SELECT * FROM ROWS FROM (jsonb_to_recordset(retention._ask('run.order_policies', jsonb_build_object(
        'with_changes', with_changes,
        'policies', ARRAY(
            SELECT jsonb_build_object(
                'name', p.name, 'type', p.type, 'table', coalesce(retention._root(to_regclass(p.target)), 0)::bigint)
            FROM retention._policy AS p
            WHERE (policies IS NULL OR p.name = ANY (policies))
                AND NOT retention._is_of_dropped_tenant(p.target, p.target_oid)),
        'relations', ARRAY(
            SELECT jsonb_build_object(
                'parent', r.parent::bigint, 'child', r.child::bigint, 'removes', r.removes, 'protects', r.protects)
            FROM (
                SELECT x.parent, x.child, x.removes, x.protects FROM retention._relations() AS x
                UNION ALL
                SELECT k.parent, k.child, false, true FROM retention._keys_that_cannot_unset() AS k
            ) AS r)))) AS (policy text, follows text[], followed boolean, freed_by text, changes oid[]))
        WITH ORDINALITY
$$;
