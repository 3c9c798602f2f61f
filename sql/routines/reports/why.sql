CREATE OR REPLACE FUNCTION retention.why(target regclass, condition text)
RETURNS SETOF retention.why_row
LANGUAGE plpgsql
-- The condition is checked under this setting, so it must be run under it.
SET standard_conforming_strings = on
AS $$
DECLARE
    rels oid[];
    tids tid[];
    row_keys text[];
BEGIN
    BEGIN
        SET LOCAL transaction_read_only = on;
        EXECUTE retention._why_search(target, condition) INTO rels, tids, row_keys;
        -- Rolling the block back makes the transaction writable again.
        RAISE SQLSTATE '@rolled_back@';
    EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
        RETURN QUERY SELECT * FROM retention._why(target, rels, tids, row_keys, current_user);
    END;
END
$$;
COMMENT ON FUNCTION retention.why IS
'For up to 100 rows that meet a condition on t: when each policy will take them, or what keeps them.';

-- The query with which the caller, with her own rights, finds the rows.
CREATE OR REPLACE FUNCTION retention._why_search(target regclass, condition text)
RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT format(
        'SELECT pg_catalog.array_agg(rel), pg_catalog.array_agg(tid), pg_catalog.array_agg(row_key) FROM ('
        'SELECT %s AS rel, t.ctid AS tid, pg_catalog.concat_ws('', '', %s) AS row_key '
        'FROM %s AS t WHERE (%s) LIMIT 101) AS s',
        retention._rel_of_row(target),
        string_agg(CASE c.name WHEN 'tableoid' THEN 't.tableoid::pg_catalog.regclass'
            ELSE format('pg_catalog.concat(%L, t.%I)', quote_ident(c.name) || ' = ', c.name) END,
            ', ' ORDER BY c.place),
        retention._with_ctids(retention._checked_table(target)),
        retention._ask('declare.checked_expression',
            jsonb_build_object('text', coalesce(condition, ''), 'argument', 'condition')) #>> '{}')
    FROM unnest(coalesce(
        (SELECT retention._column_names(target, k.conkey) FROM pg_constraint AS k
            WHERE k.conrelid = target AND k.contype = 'p'),
        CASE WHEN (SELECT relhassubclass FROM pg_class WHERE oid = target) THEN '{tableoid, ctid}'
            ELSE '{ctid}' END::text[]
    )) WITH ORDINALITY AS c (name, place)
$$;

CREATE OR REPLACE FUNCTION retention._why(
    target regclass, rels oid[], tids tid[], row_keys text[], caller retention._caller
)
RETURNS SETOF retention.why_row
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    params constant jsonb := retention._run_parameters();
    answers jsonb;
BEGIN
    IF has_table_privilege(caller, target, 'SELECT') IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', target);
    ELSIF cardinality(tids) > 100 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = 'more than 100 rows meet the condition',
            HINT = 'Narrow it, or count rows with retention.plan().';
    END IF;
    PERFORM retention._bound_lock_waits();
    SELECT jsonb_agg(a.answer) INTO answers
    FROM retention._policies_above(target) AS p, retention._why_each(p, params, _why.target, rels, tids) AS a (answer)
    WHERE tids IS NOT NULL;
    RETURN QUERY
    SELECT g.row_key, a.policy, a.action, coalesce(a.state, 'no_policy'), a.expires_at,
        coalesce(a.reason, concat_ws('; ', 'no policy reaches it',
            retention._holds_on_row(params, target, g.rel, g.tid)))
    FROM unnest(rels, tids, row_keys) WITH ORDINALITY AS g (rel, tid, row_key, place)
    LEFT JOIN jsonb_to_recordset(answers)
        AS a (place bigint, policy text, action text, state text, expires_at timestamptz, reason text)
        ON g.place = coalesce(a.place, g.place)
    ORDER BY g.place, a.expires_at, a.policy, a.action;
END
$$;

-- The policies of a table and of its owners, and any that would be if their table had kept its name.
CREATE OR REPLACE FUNCTION retention._policies_above(rel oid)
RETURNS SETOF retention._policy
LANGUAGE sql STABLE
AS $$
    WITH bound AS (
        SELECT p.name, coalesce(to_regclass(p.target),
            CASE WHEN retention._oids_are_ours() THEN p.target_oid END) AS start
        FROM retention._policy AS p)
    SELECT * FROM retention._policy AS p
    WHERE p.name IN (
        SELECT b.name FROM bound AS b JOIN retention._owned_by(ARRAY(SELECT start FROM bound)) AS o USING (start)
        WHERE o.rel = retention._root(_policies_above.rel))
$$;

-- As _why_under. A row on which the policy's expressions fail is `stuck`, and does not hide the others.
CREATE OR REPLACE FUNCTION retention._why_each(
    policy retention._policy, params jsonb, target oid, rels oid[], tids tid[]
)
RETURNS SETOF jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN QUERY SELECT retention._why_under(policy, params, target, rels, tids);
EXCEPTION WHEN OTHERS THEN
    IF NOT retention._may_be_one_row(SQLSTATE, SQLERRM) THEN
        -- One policy's trouble must not hide what the others would do.
        RETURN NEXT jsonb_build_object('policy', policy.name, 'reason', SQLERRM,
            'state', CASE WHEN retention._means_broken(SQLSTATE) THEN 'broken' ELSE 'unknown' END);
    ELSIF cardinality(tids) = 1 THEN
        RETURN NEXT jsonb_build_object('policy', policy.name, 'reason', SQLERRM, 'state', 'stuck');
    ELSE
        RETURN QUERY
        SELECT a.answer || jsonb_build_object('place', g.place)
        FROM unnest(rels, tids) WITH ORDINALITY AS g (rel, tid, place),
            retention._why_each(policy, params, target, ARRAY[g.rel], ARRAY[g.tid]) AS a (answer);
    END IF;
END
$$;

-- The planner's class Tried: what a purge found out about a row, which no verdict can foresee.
CREATE OR REPLACE FUNCTION retention._last_try(policy retention._policy, context jsonb, rel oid, place tid)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    noted retention._left_row;
BEGIN
    -- A standby cannot read an unlogged table.
    IF NOT pg_is_in_recovery() THEN
        SELECT * INTO noted
        FROM retention._still_left(policy.name, context, to_regclass(policy.target), ARRAY[place]) AS l
        WHERE l.rel = _last_try.rel;
    END IF;
    RETURN jsonb_build_object('reason', noted.reason, 'cause', noted.cause, 'stuck_because', (
        SELECT s.stuck_because FROM retention._policy_state AS s WHERE s.policy = policy.name));
END
$$;

-- For each row: what the policy does to the row itself, and through the owner that goes first.
CREATE OR REPLACE FUNCTION retention._why_under(
    policy retention._policy, params jsonb, target oid, rels oid[], tids tid[]
)
RETURNS SETOF jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    paused constant text := retention._paused_because(policy.name);
    facts jsonb;
    asked jsonb;
    held retention._ids[];
BEGIN
    facts := retention._facts(policy, params);
    asked := retention._ask('reports.why_queries', jsonb_build_object(
        'facts', facts, 'timing', retention._expiry_facts(policy, params), 'table', target::bigint));
    IF asked IS NULL THEN
        RETURN;
    END IF;
    PERFORM retention._check_policy(policy, with_data => true, params => params);
    held := retention._held_ids(asked -> 'held', params);
    RETURN QUERY
    WITH root AS MATERIALIZED (
        SELECT g.place, (r ->> 'rel')::oid AS rel, (r ->> 'tid')::tid AS tid, g.rel AS asked_rel, g.tid AS asked_tid
        FROM unnest(rels, tids) WITH ORDINALITY AS g (rel, tid, place),
            retention._query(NULL::jsonb, asked -> 'context', asked ->> 'roots', NULL, held,
                ARRAY[g.rel], ARRAY[g.tid]) AS r
    ), judged AS MATERIALIZED (
        SELECT r.rel, r.tid, w.words || jsonb_build_object('reason', concat(w.words ->> 'reason',
            CASE w.words ->> 'ends_with' WHEN 'holds' THEN h.holds WHEN 'pause' THEN paused END)) AS words
        FROM (SELECT DISTINCT rel, tid FROM root) AS r
        LEFT JOIN retention._query(NULL::jsonb, asked -> 'context', asked ->> 'verdict', NULL, held,
            ARRAY[r.rel], ARRAY[r.tid]) AS v (found) ON true,
        retention._name_holds(v.found -> 'holds', params) AS h (holds),
        retention._ask('reports.why_in_words', jsonb_build_object(
            'policy', facts -> 'policy', 'found', v.found - 'holds', 'has_holds', h.holds IS NOT NULL,
            'minimums', retention._name_minimums(v.found -> 'holds'), 'is_paused', paused IS NOT NULL,
            'tried', retention._last_try(policy, asked -> 'context', r.rel, r.tid))) AS w (words)
    )
    SELECT DISTINCT ON (r.place, is_own) j.words || jsonb_build_object('place', r.place, 'policy', policy.name) || CASE
        WHEN is_own THEN jsonb_build_object('action', asked -> 'action')
        ELSE jsonb_build_object('action', 'cascade', 'reason',
            format('it goes with its owner in %s: %s', policy.target, j.words ->> 'reason'))
        END
    FROM root AS r JOIN judged AS j USING (rel, tid),
        LATERAL (SELECT (r.rel, r.tid) = (r.asked_rel, r.asked_tid)) AS o (is_own)
    ORDER BY r.place, is_own, j.words ->> 'state' <> 'expired', j.words ->> 'state' <> 'not_expired',
        (j.words ->> 'expires_at')::timestamptz;
END
$$;

-- The holds behind what the planner's holds_on() found.
CREATE OR REPLACE FUNCTION retention._name_holds(matches jsonb, params jsonb)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT string_agg(
        format('hold %s on %s (%s)', h.hold_id, coalesce(h.kind || ' ' || h.subject_id, 'table ' || h.target),
            h.reason),
        ', ' ORDER BY h.hold_id)
    FROM retention._binding_holds(params) AS h
    WHERE EXISTS (
        SELECT FROM jsonb_to_recordset(matches) AS m (target text, kind text, type text, id text)
        WHERE m.target = h.target OR CASE
            -- Only a first sieve: which spellings a hold has is for _held_spellings to say.
            WHEN m.kind = h.kind AND (lower(m.id) = lower(h.subject_id) OR m.id = h.untrimmed_id)
            THEN m.id = ANY (
                retention._held_spellings(m.kind, m.type, params || jsonb_build_object('only_hold', h.hold_id))) END)
$$;

CREATE OR REPLACE FUNCTION retention._name_minimums(matches jsonb)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT string_agg(CASE
        -- For an archived row whose owner is unknown, the planner makes up a minimum whose name says it all.
        WHEN m.minimum NOT IN (SELECT s.name FROM retention._minimum AS s) THEN concat(m.minimum, ' ' || e.until)
        ELSE format('minimum "%s" keeps it %s', m.minimum, coalesce(e.until, 'for ever, for want of a clock')) END,
        '; ' ORDER BY m.minimum)
    FROM jsonb_to_recordset(matches) AS m (minimum text, until timestamptz),
        to_char(m.until AT TIME ZONE 'UTC', '"until" YYYY-MM-DD HH24:MI "UTC"') AS e (until)
    WHERE m.minimum IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION retention._holds_on_row(params jsonb, target oid, rel oid, place tid)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    facts constant jsonb := retention._facts_around(target, params);
    query jsonb;
    matches jsonb;
BEGIN
    IF facts -> 'held_kinds' = '[]' AND facts -> 'held_tables' = '[]' AND facts -> 'minimums' = '[]' THEN
        RETURN NULL;
    END IF;
    query := retention._ask('reports.holds_on_given',
        retention._read_by(retention._reader_of(target), target, params));
    matches := retention._query(NULL::jsonb, query -> 'context', query ->> 'statement', NULL,
        retention._held_ids(query -> 'held', params), ARRAY[rel], ARRAY[place]);
    RETURN nullif(concat_ws('; ',
        'it is also covered by ' || retention._name_holds(matches, params), retention._name_minimums(matches)), '');
EXCEPTION WHEN OTHERS THEN
    RETURN 'holds could not be checked: ' || SQLERRM;
END
$$;
