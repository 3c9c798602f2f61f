-- Counts what one policy would do, as if the rows in `rels` and `tids` were already gone.
-- `held_ids` are those for `wanted`. Reading them costs more than a small table does, so a plan passes them on.
CREATE OR REPLACE FUNCTION retention._plan_rows(
    policy retention._policy, params jsonb, relation oid DEFAULT null,
    rels oid[] DEFAULT null, tids tid[] DEFAULT null, remember boolean DEFAULT false,
    INOUT wanted jsonb DEFAULT null, INOUT held_ids retention._ids[] DEFAULT null,
    OUT counts retention._count[], OUT estimate text, OUT judged oid[], OUT reads text[], OUT room bigint,
    OUT caveat text, OUT freed_by text, OUT overwritten_by text[]
)
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    facts constant jsonb := retention._facts(policy, params, relation);
    query constant jsonb := retention._ask('plan.plan_query', jsonb_build_object(
        'facts', facts, 'underestimated', retention._underestimated(facts),
        'after_others', rels IS NOT NULL, 'remember', remember));
BEGIN
    PERFORM retention._assert_unit_fits(policy, params, relation);
    IF wanted IS DISTINCT FROM query -> 'held' THEN
        wanted := query -> 'held';
        held_ids := retention._held_ids(wanted, params);
    END IF;
    SELECT array_agg(c) INTO counts FROM retention._query(
        NULL::retention._count, query -> 'context', query ->> 'statement', NULL, held_ids, rels, tids) AS c;
    -- A policy that finds nothing to do cannot get in its own way, unless this is only one of its partitions.
    estimate := (SELECT query ->> 'estimate' FROM unnest(counts) AS c
        WHERE c.affected > 0 OR relation IS NOT NULL LIMIT 1);
    judged := ARRAY(SELECT jsonb_array_elements_text(query -> 'judged')::oid);
    reads := ARRAY(SELECT jsonb_array_elements_text(query -> 'reads'));
    room := query -> 'most_remembered';
    freed_by := query ->> 'freed_by';
    overwritten_by := ARRAY(SELECT jsonb_array_elements_text(query -> 'overwritten_by'));
    caveat := (
        SELECT 'triggers on ' || string_agg(t.name, ', ') || ' are not foreseen: they may keep rows, or change others'
        FROM jsonb_array_elements_text(query -> 'triggered') AS t (name) WHERE (counts[1]).affected > 0);
END
$$;

-- The share of a table's size, indexes included, that this many rows stand for.
CREATE OR REPLACE FUNCTION retention._bytes_of(rel oid, row_count bigint)
RETURNS bigint
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN CASE WHEN row_count = 0 THEN 0 ELSE retention._partition_bytes(rel)::numeric * row_count
        / greatest((retention._extent(rel) -> 'rows')::numeric, row_count) END;
END
$$;

CREATE OR REPLACE FUNCTION retention._plan_row(policy_name text, params jsonb, counted retention._count, note text)
RETURNS retention.plan_row
LANGUAGE sql
AS $$
    SELECT policy_name, counted.target, counted.action, retention._cutoff(policy_name, params),
        counted.affected, counted.held, counted.protected, counted.no_clock,
        coalesce(counted.bytes, retention._bytes_of(
            counted.target_oid, CASE counted.action WHEN 'set_null' THEN 0 ELSE counted.affected END)),
        nullif(note, ''), params ->> 'plan_id', NULL::bigint
$$;

-- Maps to the policy each table in which a change to these can be seen, inheritance included.
CREATE OR REPLACE FUNCTION retention._changed_tables(tables oid[], policy_name text)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE kin (rel) AS (
        SELECT retention._root(t.rel) FROM unnest(tables) AS t (rel) WHERE t.rel IS NOT NULL
        UNION
        SELECT CASE k.rel WHEN i.inhparent THEN i.inhrelid ELSE i.inhparent END
        FROM kin AS k JOIN pg_inherits AS i ON k.rel IN (i.inhparent, i.inhrelid)
        WHERE (SELECT c.relkind <> 'p' FROM pg_class AS c WHERE c.oid = k.rel)
    )
    SELECT coalesce(jsonb_object_agg(rel, policy_name), '{}') FROM kin
$$;

-- An earlier policy that changes these tables unforeseeably, or changes what their policies read.
CREATE OR REPLACE FUNCTION retention._changed_before(tables oid[], unforeseen jsonb, changed_by jsonb)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(
        (SELECT min(unforeseen ->> t.rel::text) FROM unnest(tables) AS t (rel)),
        (SELECT min((changed_by || unforeseen) ->> retention._root(to_regclass(r.name #>> '{}'))::text)
         FROM retention._policy AS p, jsonb_path_query(p.compiled, '$.*.reads[*]') AS r (name)
         WHERE p.type = 'delete' AND to_regclass(p.target) = ANY (tables)))
$$;

-- The line of a policy that could not be counted. One policy's trouble must not hide what the others would do.
CREATE OR REPLACE FUNCTION retention._uncounted(policy retention._policy, params jsonb, code text, problem text)
RETURNS retention.plan_row
LANGUAGE sql
AS $$
    SELECT policy.name, policy.target, replace(policy.type, 'partition', 'drop_partition'),
        retention._cutoff(policy.name, params), NULL::bigint, NULL::bigint, NULL::bigint, NULL::bigint, NULL::bigint,
        CASE WHEN retention._means_broken(code) THEN 'broken: ' ELSE 'not counted: ' END || problem, params ->> 'plan_id',
        NULL::bigint
$$;

-- Why an earlier policy makes the counts an estimate: it changes the `judged` tables unforeseeably, or those read.
CREATE OR REPLACE FUNCTION retention._doubt(judged oid[], reads text[], unforeseen jsonb, changed_by jsonb)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN 'policy "' || coalesce(
        (SELECT min(unforeseen ->> j.rel::text) FROM unnest(judged) AS j (rel)),
        (SELECT min((changed_by || unforeseen) ->> retention._root(to_regclass(r.name))::text)
         FROM unnest(reads) AS r (name))
    ) || '" runs first, and may change which rows expire';
END
$$;

-- A purge returns to a policy if another has removed what protected its rows.
CREATE OR REPLACE FUNCTION retention._doubt_of_protected(counted retention._count, freed_by text)
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$
    SELECT CASE WHEN counted.protected > 0 THEN 'policy "' || freed_by || '" may free protected rows' END
$$;

-- For each table, the last policy of a purge that can change it, and its place in the order.
CREATE OR REPLACE FUNCTION retention._last_to_change(turns jsonb)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT coalesce(jsonb_object_agg(t.rel, jsonb_build_object('policy', o.policy, 'place', o.place) ORDER BY o.place), '{}')
    FROM jsonb_to_recordset(turns) AS o (policy text, changes oid[], place bigint),
        jsonb_object_keys(retention._changed_tables(o.changes, o.policy)) AS t (rel)
$$;

-- A purge returns to a policy if a later one has changed a table that its subqueries read.
CREATE OR REPLACE FUNCTION retention._doubt_from_later(reads text[], own_place bigint, last_to_change jsonb)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT 'policy "' || min(later.policy) || '" runs later, and may change which rows expire'
    FROM unnest(reads) AS r (name),
        jsonb_to_record(last_to_change -> retention._root(to_regclass(r.name))::text) AS later (policy text, place bigint)
    WHERE later.place > own_place
$$;

-- It also returns if a later one overwrites what it reads of a row, or takes the row that kept a group from expiring.
CREATE OR REPLACE FUNCTION retention._doubt_of_own_table(
    policy retention._policy, overwritten_by text[], own_place bigint, turns jsonb
)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT 'policy "' || min(later.policy) || '" runs later, and may change which rows expire'
    FROM jsonb_to_recordset(turns) AS later (policy text, changes oid[], follows text[], place bigint)
    JOIN retention._policy AS p ON p.name = later.policy
    WHERE later.place > own_place AND (p.name = ANY (overwritten_by)
        OR (p.type <> 'clear' AND _doubt_of_own_table.policy.arguments ->> 'group_by' IS NOT NULL
            -- The last test is dear, and only a policy that touches the same tables can meet it.
            AND _doubt_of_own_table.policy.name = ANY (later.follows)
            AND retention._changed_tables(later.changes, p.name)
                ? retention._root(to_regclass(_doubt_of_own_table.policy.target))::text))
$$;

-- `with_gone` adds to each line the rows of earlier policies that were left out of its counts.
CREATE OR REPLACE FUNCTION retention._plan_lines(params jsonb, policies text[], with_gone boolean)
RETURNS TABLE (line retention.plan_row, without_rels oid[], without_tids tid[])
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    turns jsonb;
    turn record;
    stored retention._policy;
    planned record;
    paused text;
    doubt text;
    marks jsonb;
    -- Rows that earlier policies remove, which later ones leave out of their counts.
    gone_rels oid[];
    gone_tids tid[];
    rels oid[];
    tids tid[];
    -- By table: a policy whose changes there cannot be left out in that way, and one that changes it at all.
    unforeseen jsonb := '{}'::jsonb;
    changed_by jsonb := '{}'::jsonb;
    last_to_change jsonb;
    wanted jsonb;
    held_ids retention._ids[];
    counted retention._count;
    rotation retention.plan_row[];
BEGIN
    PERFORM retention._bound_lock_waits();
    turns := (SELECT jsonb_agg(o ORDER BY o.place) FROM retention._in_order(policies, with_changes => true) AS o);
    FOR turn IN
        SELECT * FROM jsonb_to_recordset(turns)
            AS o (policy text, follows text[], followed boolean, freed_by text, place bigint)
    LOOP
        SELECT * INTO stored FROM retention._policy AS p WHERE p.name = turn.policy;
        paused := 'paused: ' || retention._paused_because(turn.policy);
        SELECT gone_rels, gone_tids INTO rels, tids WHERE turn.follows <> '{}';
        SELECT rels, tids INTO without_rels, without_tids WHERE with_gone;
        BEGIN
            IF stored.type = 'partition' THEN
                rotation := ARRAY(SELECT r FROM retention._plan_partitions(stored, params, rels, tids,
                    CASE WHEN changed_by || unforeseen <> '{}' THEN retention._changed_before(
                        retention._tables_around(to_regclass(stored.target)), unforeseen, changed_by) END,
                    turn.freed_by) AS r);
                FOREACH line IN ARRAY rotation LOOP
                    line.note := nullif(concat_ws('; ', paused, line.note), '');
                    line := retention._with_archive(stored, line);
                    RETURN NEXT;
                END LOOP;
                unforeseen := unforeseen || retention._changed_tables(ARRAY(
                    SELECT to_regclass(r.target) FROM unnest(rotation) AS r
                    WHERE r.affected > 0 OR r.note LIKE 'estimate: %'), turn.policy);
                CONTINUE;
            END IF;
            SELECT * INTO planned FROM retention._plan_rows(stored, params, NULL, rels, tids,
                wanted => wanted, held_ids => held_ids,
                remember => turn.followed
                    AND NOT EXISTS (SELECT FROM retention._pause AS x WHERE x.policy = turn.policy));
        EXCEPTION WHEN OTHERS THEN
            line := retention._uncounted(stored, params, SQLSTATE, SQLERRM);
            RETURN NEXT;
            CONTINUE;
        END;
        wanted := planned.wanted;
        held_ids := planned.held_ids;
        IF planned.reads <> '{}' THEN
            last_to_change := coalesce(last_to_change, retention._last_to_change(turns));
        END IF;
        doubt := coalesce(planned.estimate, retention._doubt(planned.judged, planned.reads, unforeseen, changed_by),
            retention._doubt_of_protected(planned.counts[1], coalesce(turn.freed_by, planned.freed_by)),
            CASE WHEN planned.reads <> '{}' THEN retention._doubt_from_later(planned.reads, turn.place, last_to_change) END,
            CASE WHEN turn.followed AND (planned.overwritten_by <> '{}' OR stored.arguments ->> 'group_by' IS NOT NULL)
                THEN retention._doubt_of_own_table(stored, planned.overwritten_by, turn.place, turns) END);
        FOREACH counted IN ARRAY planned.counts LOOP
            line := retention._plan_row(turn.policy, params, counted, concat_ws('; ', paused, 'estimate: ' || doubt,
                CASE WHEN counted.action IN ('delete', 'clear') THEN planned.caveat END));
            line := retention._with_archive(stored, line);
            RETURN NEXT;
            CONTINUE WHEN counted.affected = 0 AND doubt IS NULL;
            marks := retention._changed_tables(ARRAY[counted.target_oid], turn.policy);
            changed_by := changed_by || marks;
            IF cardinality(counted.tids) = counted.affected AND coalesce(cardinality(gone_tids), 0) < planned.room THEN
                gone_rels := gone_rels || counted.rels;
                gone_tids := gone_tids || counted.tids;
                CONTINUE WHEN doubt IS NULL;
            END IF;
            unforeseen := unforeseen || marks;
        END LOOP;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._plan(params jsonb, policies text[])
RETURNS SETOF retention.plan_row
LANGUAGE sql
AS $$
    SELECT (p.line).* FROM retention._plan_lines(params, policies, with_gone => false) AS p
$$;

CREATE OR REPLACE FUNCTION retention.plan(
    policies text[] DEFAULT null, as_of timestamptz DEFAULT null, keep jsonb DEFAULT null, plan_id text DEFAULT null
)
RETURNS SETOF retention.plan_row
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT * FROM retention._plan(retention._run_parameters(as_of, keep, plan_id, policies), policies)
$$;
COMMENT ON FUNCTION retention.plan IS 'What a purge would do, for each policy, table and action. Writes nothing.';

CREATE OR REPLACE FUNCTION retention.new_plan_id(policies text[] DEFAULT null, keep jsonb DEFAULT null)
RETURNS text
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT retention._run_parameters(NULL, keep, NULL, policies) ->> 'plan_id'
$$;
COMMENT ON FUNCTION retention.new_plan_id IS
'The plan_id that plan() would give now, without counting. For callers that share one purge.';
