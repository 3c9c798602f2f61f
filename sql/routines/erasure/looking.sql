-- Looking for what is left of requested subjects. Nothing else decides the state of a request.

-- Runs a query for rows of retention._left_id, and says whose they are.
CREATE OR REPLACE FUNCTION retention._remainders_by(route_name text, query jsonb, params jsonb, ids retention._ids[])
RETURNS SETOF retention._remainder
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    left_ids constant retention._left_id[] := ARRAY(
        SELECT l FROM retention._query(NULL::retention._left_id, query -> 'context', query ->> 'statement', NULL, ids) AS l);
BEGIN
    IF left_ids <> '{}' THEN
        RETURN QUERY
        SELECT DISTINCT s.request_id, route_name, l.cause FROM (SELECT * FROM unnest(left_ids) OFFSET 0) AS l
        FULL JOIN retention._requested_spellings(params ->> 'erasing', (left_ids[1]).id_type, params) AS s ON s.id = l.id
        WHERE num_nulls(l.cause, s.request_id) = 0;
    END IF;
END
$$;

-- The requests that still have rows along each route, other than rows that a rule keeps. With `with_causes`, a rule's
-- rows are `held`, kept by a `minimum`, `protected` or `free`. All others are `pending`.
CREATE OR REPLACE FUNCTION retention._remainders(routes retention._route[], params jsonb, with_causes boolean)
RETURNS SETOF retention._remainder
LANGUAGE plpgsql
AS $$
DECLARE
    archives constant text[] := ARRAY(SELECT t.archive::regclass::text FROM retention._archive_tables() AS t);
    route retention._route;
    slots jsonb;
    ids retention._ids[];
    pending retention._remainder[];
    causes jsonb;
BEGIN
    -- A purge may move rows to an archive meanwhile, so archives are looked at after their sources.
    FOR route IN
        SELECT r.* FROM unnest(routes) AS r ORDER BY (
            SELECT count(*) FROM unnest(archives) AS a (name) WHERE a.name = r.target OR starts_with(r.id, a.name || '.'))
    LOOP
        IF route.query IS NULL THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = route.problem;
        END IF;
        CONTINUE WHEN route.action = 'keep';
        IF slots IS DISTINCT FROM route.query -> 'held' THEN
            slots := route.query -> 'held';
            ids := retention._held_ids(slots, params);
        END IF;
        pending := ARRAY(SELECT r FROM retention._remainders_by(route.name, route.query, params, ids) AS r);
        IF pending = '{}' OR route.rule IS NULL OR NOT with_causes THEN
            RETURN QUERY SELECT * FROM unnest(pending);
        ELSE
            causes := retention._ask('erasure.causes_query', jsonb_build_object(
                'facts', retention._facts(retention._rule_along(route), params)));
            RETURN QUERY SELECT * FROM retention._remainders_by(
                route.name, causes, params, retention._held_ids(causes -> 'held', params));
        END IF;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._first_few(names text[])
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT concat(array_to_string(names[:5], ', '), ' and ' || nullif(greatest(cardinality(names) - 5, 0), 0) || ' more')
$$;

-- What each remainder means for its request. `is_pressing` if trying again at once could help.
CREATE OR REPLACE FUNCTION retention._judged_remainders(run retention._run, routes retention._route[], params jsonb)
RETURNS TABLE (request_id bigint, state text, problem text, is_pressing boolean)
LANGUAGE sql
AS $$
    WITH remainder AS MATERIALIZED (
        SELECT l.*, array_agg(l.route) FILTER (WHERE l.cause IN ('held', 'minimum')) OVER own AS blocked,
            array_agg(l.route) FILTER (WHERE l.cause = 'free') OVER own AS free
        FROM retention._remainders(routes, params, with_causes => true) AS l WINDOW own AS (PARTITION BY l.request_id)
    ), route AS MATERIALIZED (
        SELECT r.name, r.target, r.id, r.action, r.waits_on, s.problem AS failure,
            EXISTS (SELECT FROM retention._left_row AS x
                    WHERE x.policy = r.name AND x.reason = 'held' AND x.seen_at >= run.started_at) AS has_held_triggers,
            CASE WHEN r.rule IS NOT NULL THEN retention._can_veto(
                retention._rule_along(r), retention._family(to_regclass(r.target))) END AS can_veto
        FROM unnest(routes) AS r LEFT JOIN retention._stage AS s ON s.run_id = run.run_id AND s.policy = r.name
    )
    SELECT l.request_id, v.state, v.before || retention._first_few(array_agg(DISTINCT r.target)) || v.after,
        v.is_pressing
    FROM remainder AS l JOIN route AS r ON r.name = l.route, LATERAL (
        SELECT * FROM (VALUES
            (0, l.cause = 'held', 'blocked', 'a hold keeps rows of ', '', false),
            (1, l.cause = 'minimum', 'blocked', 'a minimum keeps rows of ', '', false),
            (2, l.cause = 'free' AND r.failure IS NOT NULL, 'incomplete', '', ': ' || r.failure, true),
            (3, l.cause = 'free' AND r.has_held_triggers, 'blocked',
                'a trigger on ', ' would take rows that must stay', false),
            (4, l.cause = 'free' AND r.can_veto, 'incomplete', 'a trigger keeps rows of ', '', false),
            (5, l.cause = 'free', 'waiting', 'rows of ', ' are still to go', true),
            (6, r.waits_on && l.blocked, 'blocked', 'rows of ', ' wait for those that are kept', false),
            (7, r.waits_on && l.free, 'waiting', 'rows of ', ' wait for others', false),
            (8, r.action = 'none', 'incomplete', '', format(' has rows and no rule (by %s)', r.id), false),
            (9, true, 'incomplete', 'rows of ', ' are protected by a keep rule or by other rows', false)
        ) AS rule (precedence, applies, state, before, after, is_pressing)
        WHERE rule.applies ORDER BY rule.precedence LIMIT 1) AS v
    GROUP BY l.request_id, v.state, v.before, v.after, v.is_pressing, CASE v.before WHEN '' THEN r.target END
$$;

-- Why the archives may have rows of the requests in `params` that no search finds. No request means all of them.
CREATE OR REPLACE FUNCTION retention._archive_doubts(subject_kind text, params jsonb)
RETURNS TABLE (request_id bigint, problem text)
LANGUAGE sql
AS $$
    SELECT r.requests[u.place], string_agg(DISTINCT u.problem, '; ')
    FROM (
        SELECT array_agg(s.request_id), array_agg(s.id) FROM retention._requested_spellings(subject_kind, 'text', params) AS s
    ) AS r (requests, ids), retention._unsearchable_archives(subject_kind, r.ids) AS u
    WHERE EXISTS (SELECT FROM retention._archive_table) GROUP BY 1
$$;

-- Gives the open requests of one kind in a run their new state.
CREATE OR REPLACE FUNCTION retention._settle_kind(run retention._run, subject_kind text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    params constant jsonb := run.terms || jsonb_build_object('erasing', subject_kind);
    wanted constant int8multirange := run.terms ->> 'requests';
    is_concealed constant boolean := retention._is_concealed(subject_kind);
    -- What keeps all of these requests from being done.
    trouble text;
    -- By request id, what keeps only that one from it.
    doubts jsonb;
    has_failed boolean := false;
    verdicts jsonb;
BEGIN
    BEGIN
        -- With no subject left, finding nothing would prove nothing.
        PERFORM retention._known_kind(subject_kind);
        SELECT jsonb_object_agg(v.request_id, v) INTO verdicts
        FROM (
            SELECT j.request_id, bool_or(j.is_pressing) AS is_pressing,
                (array_agg(j.state ORDER BY array_position('{incomplete, waiting, blocked}', j.state)))[1] AS state,
                string_agg(DISTINCT j.problem, '; ') AS problem
            FROM retention._judged_remainders(run, retention._routes(subject_kind, params), params) AS j
            GROUP BY j.request_id) AS v;
        -- This comes after the search, since a parent that was deleted meanwhile hid its archived children from it.
        SELECT min(d.problem) FILTER (WHERE d.request_id IS NULL),
            jsonb_object_agg(d.request_id, d.problem) FILTER (WHERE d.request_id IS NOT NULL)
        INTO trouble, doubts FROM retention._archive_doubts(subject_kind, params) AS d;
    EXCEPTION WHEN OTHERS THEN
        trouble := 'its rows could not be looked for: ' || SQLERRM;
        has_failed := true;
    END;
    UPDATE retention._erasure AS e
    SET (state, problem, is_pressing, checked_at, finished_at, subject_id, untrimmed_id) = (
        SELECT s.state, nullif(concat_ws('; ', v.trouble, v.verdict ->> 'problem'), ''),
            has_failed OR (v.verdict -> 'is_pressing')::boolean IS TRUE, run.started_at,
            CASE s.state WHEN 'done' THEN clock_timestamp() END,
            CASE WHEN NOT (s.state = 'done' AND is_concealed) THEN e.subject_id END,
            CASE WHEN NOT (s.state = 'done' AND is_concealed) THEN e.untrimmed_id END
        FROM (SELECT verdicts -> e.request_id::text, coalesce(trouble, doubts ->> e.request_id::text)) AS v (verdict, trouble),
            LATERAL (SELECT CASE WHEN v.trouble IS NULL THEN coalesce(v.verdict ->> 'state', 'done') ELSE 'incomplete' END) AS s (state))
    WHERE e.kind = subject_kind AND e.finished_at IS NULL AND e.request_id <@ wanted;
END
$$;

-- The end of every run. It passes over a kind whose rules were cut short, since those have more to do.
CREATE OR REPLACE FUNCTION retention._settle_erasures(run_id bigint)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
AS $$
DECLARE
    run constant retention._run := retention._own_run(run_id);
    wanted constant int8multirange := run.terms ->> 'requests';
    line text;
BEGIN
    IF wanted IS NULL OR run.stop_reason = 'statement_timeout' THEN
        RETURN;
    END IF;
    -- One at a time, or an older finding could overwrite a newer one.
    PERFORM pg_advisory_xact_lock(1919251558, hashtext('retention.erasures'));
    PERFORM retention._bound_lock_waits();
    PERFORM retention._settle_kind(run, k.kind)
    FROM (SELECT DISTINCT e.kind FROM retention._erasure AS e WHERE e.finished_at IS NULL AND e.request_id <@ wanted) AS k
    WHERE NOT EXISTS (
        SELECT FROM retention._stage AS s
        WHERE s.run_id = run.run_id AND s.rule #>> '{compiled,erasure,kind}' = k.kind
            AND coalesce(s.outcome, 'stopped') IN ('stopped', 'paused'));
    FOR line IN
        SELECT concat(CASE count(*) WHEN 1 THEN format('request %s is ', min(e.request_id))
            ELSE format('%s requests are ', count(*)) END, e.state, ': ' || e.problem)
        FROM retention._erasure AS e
        WHERE e.request_id >= lower(wanted) AND e.request_id <@ wanted GROUP BY e.state, e.problem ORDER BY 1
    LOOP
        RAISE NOTICE '%', line USING ERRCODE = '@summary@';
    END LOOP;
END
$$;
