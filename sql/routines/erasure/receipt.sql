-- A receipt may be sent to its subject, so nothing here may name or count anyone else.

-- Whether the policy had an archive at that time, so that what it took was copied first.
CREATE OR REPLACE FUNCTION retention._was_archived(policy text, action text, moment timestamptz)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT action <> 'restore' AND (
        SELECT h.after IS NOT NULL FROM retention._history AS h
        WHERE h.object = 'archive' AND h.name = policy AND h.changed_at <= moment ORDER BY h.change_id DESC LIMIT 1
    ) IS TRUE
$$;

-- What the audit has of the subject. Where it may not keep the id, a run that erased nobody else still tells.
CREATE OR REPLACE FUNCTION retention._receipt_changes(subject_kind text, id text)
RETURNS TABLE (
    target text, action text, policy text, archived boolean, affected bigint, first_at timestamptz, last_at timestamptz
)
LANGUAGE sql STABLE
AS $$
    WITH named AS (
        SELECT a.audit_id, a.target, a.action, a.policy, a.affected, a.purged_at
        FROM retention._audit_of(subject_kind, id) AS a
    ), own AS (
        SELECT range_agg(int8range(e.request_id, e.request_id, '[]')) AS requests
        FROM retention._erasures_of(subject_kind, id) AS e WHERE retention._is_concealed(subject_kind)
    ), unnamed AS (
        SELECT a.audit_id, a.target, a.action, a.policy, a.affected, a.purged_at
        FROM own JOIN retention._run AS r ON (r.terms ->> 'requests')::int8multirange <@ own.requests
        JOIN retention._audit AS a ON a.run_id = r.run_id
        WHERE starts_with(a.policy, format('erase %s: ', _receipt_changes.subject_kind))
            AND a.action IN ('delete', 'clear', 'cascade') AND a.audit_id NOT IN (SELECT n.audit_id FROM named AS n)
    )
    SELECT c.target, c.action, c.policy, retention._was_archived(c.policy, c.action, c.purged_at),
        sum(c.affected)::bigint, min(c.purged_at), max(c.purged_at)
    FROM (SELECT * FROM named UNION ALL SELECT * FROM unnamed) AS c GROUP BY 1, 2, 3, 4
$$;

CREATE OR REPLACE FUNCTION retention._kept_of_subject(subject_kind text, id text, of_table oid, elsewhere oid[])
RETURNS retention._kept_rows
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    places retention._places;
    query jsonb;
    held retention._ids[];
    part retention._kept_rows;
    whole retention._kept_rows := ROW(0, 0, 0, '{}');
BEGIN
    FOR places IN
        SELECT * FROM retention._rows_of_subject(subject_kind, id, of_table, 100000) AS p WHERE p.rel <> ALL (elsewhere)
    LOOP
        IF query IS NULL THEN
            query := retention._ask(
                'proof.kept_rows_query', retention._read_by(retention._reader_of(of_table), of_table, '{}'));
            held := retention._held_ids(query -> 'held', '{}');
        END IF;
        SELECT * INTO part FROM retention._query(part, query -> 'context', query ->> 'statement', NULL, held,
            array_fill(places.rel, ARRAY[cardinality(places.tids)]), places.tids);
        whole := ROW(
            whole.total + part.total, whole.held + part.held, whole.kept + part.kept, whole.minimums || part.minimums);
    END LOOP;
    RETURN whole;
END
$$;

-- Shares out a table's rows among the reasons for which they stay, the strongest first. `planned` is the plan of the
-- subject's erasure, or NULL if none was requested.
CREATE OR REPLACE FUNCTION retention._reasons_to_stay(
    subject_kind text, table_name text, counted retention._kept_rows, planned retention.erasure_plan_row[]
)
RETURNS TABLE (why text, affected bigint, detail text, until timestamptz)
LANGUAGE sql STABLE
AS $$
    WITH line AS (
        SELECT * FROM unnest(planned) AS p WHERE p.target = table_name
    ), rule AS (
        SELECT * FROM retention._erasure_rule AS r WHERE r.kind = subject_kind AND r.target = table_name
    ), minimum AS (
        SELECT string_agg(DISTINCT m ->> 'minimum', ', ') AS names,
            CASE WHEN count(m ->> 'until') = count(*) THEN max((m ->> 'until')::timestamptz) END AS until
        FROM unnest(counted.minimums) AS m
    ), claim AS (
        SELECT c.*, sum(c.most) OVER (ORDER BY c.strength) - c.most AS before
        FROM minimum AS m, LATERAL (VALUES
            (1, 'hold', counted.held, NULL, NULL::timestamptz),
            (2, 'minimum', counted.kept - counted.held, m.names, m.until),
            (3, 'not_requested', CASE WHEN planned IS NULL THEN counted.total ELSE 0 END, NULL, NULL),
            (4, 'pending', (SELECT coalesce(sum(l.affected), 0) FROM line AS l), NULL, NULL),
            (5, 'rule', (SELECT coalesce(sum(l.protected), 0) FROM line AS l WHERE l.action = 'keep'),
                (SELECT string_agg(DISTINCT r.arguments ->> 'reason', '; ') FROM rule AS r), NULL),
            (6, 'no_rule', (SELECT coalesce(sum(l.protected), 0) FROM line AS l WHERE l.action = 'none'), NULL, NULL),
            (7, 'cleared', CASE WHEN EXISTS (SELECT FROM rule AS r WHERE r.action = 'clear')
                AND NOT EXISTS (SELECT FROM line AS l WHERE l.action = 'delete' AND l.held + l.protected > 0)
                THEN counted.total ELSE 0 END, NULL, NULL),
            (8, 'needed', counted.total, NULL, NULL)
        ) AS c (strength, why, most, detail, until)
    )
    SELECT c.why, least(c.most, counted.total - c.before)::bigint, c.detail, c.until
    FROM claim AS c WHERE c.most > 0 AND c.before < counted.total ORDER BY c.strength
$$;

CREATE OR REPLACE FUNCTION retention._receipt_stays(subject_kind text, id text)
RETURNS TABLE (target text, why text, affected bigint, detail text, until timestamptz)
LANGUAGE plpgsql
AS $$
DECLARE
    planned retention.erasure_plan_row[];
    t record;
BEGIN
    IF EXISTS (SELECT FROM retention._erasures_of(subject_kind, id) AS e WHERE e.state <> 'cancelled') THEN
        planned := ARRAY(SELECT p FROM retention.plan_erasure(subject_kind, id) AS p);
    END IF;
    FOR t IN SELECT s.*, s.rel::regclass::text AS name FROM retention._subject_tables(subject_kind) AS s LOOP
        RETURN QUERY SELECT t.name, r.* FROM retention._reasons_to_stay(
            subject_kind, t.name, retention._kept_of_subject(subject_kind, id, t.rel, t.elsewhere), planned) AS r;
    END LOOP;
END
$$;

-- The holds on the subject, and those on a table that reach one of `tables`. The reason for a table's hold may be
-- about someone else.
CREATE OR REPLACE FUNCTION retention._receipt_holds(subject_kind text, id text, tables text[])
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    WITH spelling AS MATERIALIZED (
        SELECT ARRAY[t.name] AS types, retention._plain_id(given.trimmed, ARRAY[t.name]) AS plain
        -- As a constant, the id would be cast to every type when the query is planned.
        FROM unnest(retention._id_types(subject_kind)) AS t (name), unnest(ARRAY[btrim(id)]) AS given (trimmed)
    )
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'hold_id', h.hold_id, 'target', h.target, 'category', h.category,
        'reason', CASE WHEN h.target IS NULL THEN h.reason END,
        'placed_at', h.placed_at, 'released_at', h.released_at) ORDER BY h.placed_at), '[]')
    FROM retention._hold AS h
    WHERE CASE WHEN h.target IS NULL
        THEN h.kind = subject_kind
            AND EXISTS (SELECT FROM spelling AS s WHERE retention._plain_id(h.subject_id, s.types) = s.plain)
        ELSE h.target = ANY (tables) OR retention._with_owned(array_remove(ARRAY[to_regclass(h.target)::oid], NULL))
            && ARRAY(SELECT to_regclass(t)::oid FROM unnest(tables) AS t) END
$$;

-- What the receipt cannot vouch for.
CREATE OR REPLACE FUNCTION retention._receipt_notes(subject_kind text, id text)
RETURNS SETOF text
LANGUAGE sql
AS $$
    SELECT format('Some rows of %s were removed or changed between %s and %s with no record of whose they were.',
        g.target, min(g.purged_at)::date, max(g.purged_at)::date)
    FROM retention._audit_gaps(subject_kind) AS g GROUP BY g.target
    UNION ALL
    SELECT 'Ids of this kind are kept out of the audit, so rows that went together with those of others are not listed.'
    WHERE retention._is_concealed(subject_kind)
    UNION ALL
    SELECT format('The audit has a period of its own, so changes before %s may no longer be listed.', max(a.cutoff)::date)
    FROM retention._audit AS a WHERE a.action = 'expire_audit' HAVING count(*) > 0
    UNION ALL
    SELECT DISTINCT format('Table %s was dropped or renamed, and may not have been searched.', s.target)
    FROM retention._subject AS s
    WHERE s.kind = subject_kind AND to_regclass(s.target) IS NULL
        AND NOT retention._is_of_dropped_tenant(s.target, s.target_oid)
    UNION ALL
    SELECT 'Some archived rows could not be searched.'
    WHERE EXISTS (SELECT FROM retention._unsearchable_archives(subject_kind, ARRAY[id]))
$$;

CREATE OR REPLACE FUNCTION retention.receipt(kind text, id text)
RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET jit = off
AS $$
DECLARE
    known constant text := retention._checked_subject(kind, id);
    tables jsonb;
    names text[];
BEGIN
    PERFORM retention._bound_lock_waits();
    WITH entry AS (
        SELECT c.target, CASE c.action WHEN 'restore' THEN 'restored' ELSE 'went' END AS list,
            row_number() OVER (ORDER BY c.first_at, c.action) AS number, to_jsonb(c) - 'target' AS item
        FROM retention._receipt_changes(known, id) AS c
        UNION ALL
        SELECT s.target, 'stays', s.ordinality, to_jsonb(s) - '{target, ordinality}'::text[]
        FROM retention._receipt_stays(known, id) WITH ORDINALITY AS s
    ), by_table AS (
        SELECT e.target,
            coalesce(jsonb_agg(e.item ORDER BY e.number) FILTER (WHERE e.list = 'went'), '[]') AS went,
            coalesce(jsonb_agg(e.item ORDER BY e.number) FILTER (WHERE e.list = 'restored'), '[]') AS restored,
            coalesce(jsonb_agg(e.item ORDER BY e.number) FILTER (WHERE e.list = 'stays'), '[]') AS stays
        FROM entry AS e GROUP BY e.target
    )
    SELECT coalesce(jsonb_agg(t ORDER BY t.target), '[]'), array_agg(t.target) INTO tables, names FROM by_table AS t;
    RETURN jsonb_build_object(
        'kind', known, 'subject_id', retention._plain_id(btrim(id), retention._id_types(known)),
        'database', current_database(), 'made_at', statement_timestamp(),
        'requests', ARRAY(
            SELECT jsonb_build_object(
                'request_id', e.request_id, 'reason', e.reason, 'state', e.state, 'requested_at', e.requested_at,
                'starts_at', e.starts_at, 'due_at', e.due_at, 'finished_at', e.finished_at)
            FROM retention._erasures_of(known, id) AS e),
        'tables', tables,
        'files', retention._receipt_files(known, id),
        'holds', retention._receipt_holds(known, id, names),
        'notes', ARRAY(SELECT retention._receipt_notes(known, id)));
END
$$;
COMMENT ON FUNCTION retention.receipt IS
'For one subject, table by table: what went and when, what stays and why, its holds and its erasure requests.';
