-- What an erasure would do. Each rule is counted as if those before it had run.

-- What one rule would do, with some rows gone and some `marks` overwritten. The rule's own table comes first.
CREATE OR REPLACE FUNCTION retention._count_rule(
    route retention._route, params jsonb, rels oid[], tids tid[], marks bigint[],
    OUT counts retention._erasure_count[], OUT triggered text[], OUT protectors text, OUT room bigint
)
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    query constant jsonb := retention._ask('erasure.rule_plan', jsonb_build_object(
        'facts', retention._facts(retention._rule_along(route), params)));
BEGIN
    counts := ARRAY(SELECT c FROM retention._query(
        NULL::retention._erasure_count, query -> 'context', query ->> 'statement', NULL,
        retention._ids_with_marks(query -> 'held', params, marks), rels, tids) AS c);
    triggered := ARRAY(SELECT jsonb_array_elements_text(query -> 'triggered'));
    protectors := query ->> 'protectors';
    room := query -> 'most_remembered';
END
$$;

CREATE OR REPLACE FUNCTION retention._ids_with_marks(slots jsonb, params jsonb, marks bigint[])
RETURNS retention._ids[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    ids retention._ids[] := retention._held_ids(slots, params);
BEGIN
    FOR n IN 1..cardinality(ids) LOOP
        IF slots -> (n - 1) ->> 'source' = 'marks' THEN
            ids[n] := (NULL, marks, NULL)::retention._ids;
        END IF;
    END LOOP;
    RETURN ids;
END
$$;

-- The lines of the rules that change rows. Like a run, it goes round again while one rule frees another's rows.
CREATE OR REPLACE FUNCTION retention._plan_rules(
    routes retention._route[], params jsonb, OUT lines jsonb[], OUT rels oid[], OUT tids tid[], OUT marks bigint[]
)
LANGUAGE plpgsql
AS $$
DECLARE
    most_laps constant integer := 20;
    open integer[] := ARRAY(SELECT n FROM generate_subscripts(routes, 1) AS n WHERE (routes[n]).rule IS NOT NULL);
    -- For each rule, how many rows all rules had changed after its last turn.
    seen bigint[] := array_fill(-1, ARRAY[cardinality(routes)]);
    total bigint := 0;
    is_estimate boolean := false;
    counted record;
    line retention._erasure_count;
    place integer;
BEGIN
    rels := '{}';
    tids := '{}';
    marks := '{}';
    FOR lap IN 1..most_laps LOOP
        FOREACH place IN ARRAY open LOOP
            CONTINUE WHEN seen[place] = total;
            counted := retention._count_rule(routes[place], params, rels, tids, marks);
            FOR n IN 1..cardinality(counted.counts) LOOP
                line := counted.counts[n];
                lines := lines || jsonb_build_object(
                    'place', place, 'line', n, 'lap', lap, 'target', line.target, 'action', line.action,
                    'affected', line.affected, 'held', line.held, 'protected', line.protected,
                    'has_triggers', line.target = ANY (counted.triggered), 'is_estimate', is_estimate,
                    'protectors', counted.protectors);
                total := total + line.affected;
                CONTINUE WHEN total > counted.room;
                rels := rels || line.rels;
                tids := tids || line.tids;
                marks := marks || line.marks;
            END LOOP;
            is_estimate := total > counted.room;
            seen[place] := total;
            open := CASE WHEN (counted.counts[1]).protected > 0 THEN open ELSE array_remove(open, place) END;
        END LOOP;
        EXIT WHEN is_estimate OR total = ALL (ARRAY(SELECT seen[o.place] FROM unnest(open) AS o (place)));
    END LOOP;
END
$$;

-- The line of a route that changes nothing: its rows are kept, or have no rule.
CREATE OR REPLACE FUNCTION retention._plan_unchanged(
    route retention._route, params jsonb, rels oid[], tids tid[], marks bigint[]
)
RETURNS SETOF retention.erasure_plan_row
LANGUAGE plpgsql
AS $$
DECLARE
    staying bigint;
BEGIN
    IF route.query IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = route.problem, HINT = 'See retention.doctor().';
    END IF;
    staying := retention._query(staying, route.query -> 'context', route.query ->> 'statement', NULL,
        retention._ids_with_marks(route.query -> 'held', params, marks), rels, tids);
    RETURN QUERY
    SELECT route.target, route.action, 0::bigint, 0::bigint, staying, format('by %s: %s', route.id, CASE
        WHEN route.action = 'keep'
            THEN coalesce((SELECT r.arguments ->> 'reason' FROM retention._erasure_rule AS r WHERE r.name = route.name),
                'kept')
        WHEN route.is_reached THEN 'there is no rule for these rows, and no cascade would take them now'
        ELSE 'there is no rule for these rows, so the erasure would be incomplete' END)
    WHERE staying > 0 OR route.action = 'keep';
END
$$;

CREATE OR REPLACE FUNCTION retention._plan_erasure(subject_kind text, requested jsonb)
RETURNS SETOF retention.erasure_plan_row
LANGUAGE plpgsql
SET jit = off
AS $$
DECLARE
    params constant jsonb := retention._run_parameters() || requested
        || jsonb_build_object('erasing', subject_kind, 'is_plan', true);
    routes constant retention._route[] := retention._routes(subject_kind, params);
    planned constant record := retention._plan_rules(routes, params);
BEGIN
    RETURN QUERY
    WITH line AS (
        SELECT l.place, l.line, l.target, l.action, sum(l.affected)::bigint AS affected,
            (array_agg(l.held ORDER BY l.lap DESC))[1] AS held,
            (array_agg(l.protected ORDER BY l.lap DESC))[1] AS protected,
            bool_or(l.has_triggers) AS has_triggers, bool_or(l.is_estimate) AS is_estimate,
            min(l.protectors) AS protectors
        FROM jsonb_to_recordset(to_jsonb(planned.lines)) AS l (
            place integer, line integer, lap integer, target text, action text, affected bigint, held bigint,
            protected bigint, has_triggers boolean, is_estimate boolean, protectors text)
        GROUP BY l.place, l.line, l.target, l.action
    )
    SELECT l.target, l.action, l.affected, l.held, l.protected, concat_ws('; ',
        CASE WHEN l.line > 1 THEN 'with the rows of ' || r.target
            ELSE 'by ' || r.id || coalesce(', as its key to ' || r.implied_by || ' says', '') END,
        CASE WHEN l.protected > 0 THEN 'protected by ' || l.protectors END,
        CASE WHEN l.has_triggers AND l.affected > 0 THEN 'its triggers are not foreseen' END,
        CASE WHEN l.is_estimate THEN 'an estimate, after so many rows' END)
    FROM line AS l, unnest(routes[l.place:l.place]) AS r
    WHERE l.affected + l.held + l.protected > 0 OR (l.line = 1 AND r.implied_by IS NULL)
    ORDER BY l.place, l.line;
    RETURN QUERY
    SELECT p.*
    FROM unnest(routes) AS r, retention._plan_unchanged(r, params, planned.rels, planned.tids, planned.marks) AS p
    WHERE r.rule IS NULL ORDER BY p.action, p.target, p.note;
    RETURN QUERY
    SELECT DISTINCT NULL::text, 'none', 0::bigint, 0::bigint, 0::bigint, d.problem
    FROM retention._archive_doubts(subject_kind, params) AS d;
END
$$;

CREATE OR REPLACE FUNCTION retention.plan_erasures(kind text, ids text[])
RETURNS SETOF retention.erasure_plan_row
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT p.* FROM retention._known_kind(kind) AS k (kind), retention._plan_erasure(k.kind, jsonb_build_object(
        'given_ids', (SELECT jsonb_agg(i) FROM retention._checked_ids(k.kind, ids) AS i))) AS p
$$;
COMMENT ON FUNCTION retention.plan_erasures IS 'What erasing these subjects together would do now, table by table.';

CREATE OR REPLACE FUNCTION retention.plan_erasure(kind text, id text)
RETURNS SETOF retention.erasure_plan_row
LANGUAGE sql
AS $$
    SELECT * FROM retention.plan_erasures(kind, ARRAY[id])
$$;
COMMENT ON FUNCTION retention.plan_erasure IS
'What erasing one subject would do now, table by table. It changes nothing.';
