-- What doctor() and status say about erasure. A kind counts once it has a rule or an open request.

-- One statement for each thing that a rule could say.
CREATE OR REPLACE FUNCTION retention._rule_choices(subject_kind text, route retention._route)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT string_agg(format('%sSELECT retention.set_erasure_rule(%L, %L, %s, id => %L);',
        c.lead, route.target, subject_kind, c.action, route.id), E'\n' ORDER BY c.place)
    FROM (VALUES
        (1, E'-- Choose one:\n-- ', $a$'delete'$a$),
        (2, '-- ', $a$'clear', columns => ARRAY['COLUMN']$a$),
        (3, '-- ', $a$'keep', reason => 'REASON'$a$)) AS c (place, lead, action)
$$;

-- A finding if a large table has no index that starts with the subject's column.
CREATE OR REPLACE FUNCTION retention._unindexed_route(route retention._route)
RETURNS SETOF retention.finding
LANGUAGE sql STABLE
AS $$
    SELECT 'warning', route.target,
        format('no index finds its rows by %s, so each erasure reads the whole table, as does each look for new rows',
            route.id),
        format('CREATE INDEX %sON %s (%I);', CASE WHEN count(*) = 1 AND min(c.oid) = to_regclass(route.target)
            THEN 'CONCURRENTLY ' END, route.target, route.id)
    FROM pg_class AS c JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attname::text = route.id
    WHERE c.oid = ANY (retention._family(to_regclass(route.target))) AND c.relkind = 'r' AND NOT EXISTS (
        SELECT FROM pg_index AS i WHERE i.indrelid = c.oid AND i.indisvalid AND i.indkey[0] = a.attnum)
    HAVING coalesce(retention._blocks_on_shards(array_agg(c.oid)), sum(c.relpages)) > 1000
$$;

CREATE OR REPLACE FUNCTION retention._examine_kind(subject_kind text, params jsonb)
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    erasing constant jsonb := params || jsonb_build_object('erasing', subject_kind);
    route retention._route;
    problem text;
BEGIN
    FOREACH route IN ARRAY retention._routes(subject_kind, erasing) LOOP
        problem := coalesce(route.problem,
            CASE WHEN route.rule IS NOT NULL THEN retention._problem_of(retention._rule_along(route), erasing) END);
        IF problem IS NOT NULL THEN
            RETURN NEXT ('error', route.target, format('"%s" cannot run: %s', route.name, problem), NULL)::retention.finding;
        ELSIF route.action = 'none' AND NOT route.is_taken_care_of THEN
            RETURN NEXT (CASE WHEN route.is_reached THEN 'info' ELSE 'warning' END, route.target,
                format('it has rows of kind "%s" (by %s) and no erasure rule, so %s', subject_kind, route.id,
                    CASE WHEN route.is_reached THEN 'only those go that a cascade reaches'
                        ELSE 'a request with rows there stays incomplete' END),
                retention._rule_choices(subject_kind, route))::retention.finding;
        END IF;
        IF route.action <> 'keep' THEN
            RETURN QUERY SELECT * FROM retention._unindexed_route(route);
        END IF;
    END LOOP;
EXCEPTION WHEN OTHERS THEN
    IF NOT retention._hides_the_answer(SQLSTATE) THEN
        RETURN NEXT ('error', NULL, format('subjects of kind "%s" cannot be erased: %s', subject_kind, SQLERRM),
            NULL)::retention.finding;
    END IF;
END
$$;

-- NULL unless a request is late.
CREATE OR REPLACE FUNCTION retention._late_erasures(OUT overdue_by interval, OUT problem text)
LANGUAGE sql STABLE
AS $$
    SELECT statement_timestamp() - min(e.due_at), format('%s late, the oldest being request %s: %s',
        CASE count(*) WHEN 1 THEN '1 erasure is' ELSE count(*) || ' erasures are' END,
        (array_agg(e.request_id ORDER BY e.due_at, e.request_id))[1],
        (array_agg(coalesce(e.problem, 'it has not been carried out') ORDER BY e.due_at, e.request_id))[1])
    FROM retention._erasure AS e
    WHERE e.finished_at IS NULL AND e.state <> 'blocked' AND e.due_at < statement_timestamp()
    HAVING count(*) > 0
$$;

CREATE OR REPLACE FUNCTION retention._examine_erasure(params jsonb)
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._erasure_rule) AND NOT EXISTS (SELECT FROM retention._erasure) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT f.*
    FROM (
        SELECT r.kind FROM retention._erasure_rule AS r
        UNION SELECT e.kind FROM retention._erasure AS e WHERE e.finished_at IS NULL
    ) AS k, retention._examine_kind(k.kind, params) AS f
    UNION ALL
    SELECT 'warning', r.target, format('erasure rule "%s" is for a table that is gone', r.name),
        format('SELECT retention.drop_erasure_rule(%L, %L, %L);', r.target, r.kind, r.id)
    FROM retention._erasure_rule AS r
    WHERE to_regclass(r.target) IS NULL AND NOT retention._is_of_dropped_tenant(r.target, r.target_oid)
    UNION ALL
    SELECT 'error', NULL, l.problem, 'SELECT * FROM retention.erasures WHERE is_late;'
    FROM retention._late_erasures() AS l WHERE l.problem IS NOT NULL;
END
$$;
