-- The planner's input: the catalog around one policy, with the declarations and holds there.

-- What a stored name means now, and what it meant when it was declared.
CREATE OR REPLACE FUNCTION retention._binding(table_name text, declared oid, oids_are_ours boolean)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN jsonb_build_object(
        'name', table_name, 'oid', to_regclass(table_name)::oid::bigint,
        'declared_oid', CASE WHEN oids_are_ours THEN declared::bigint END);
END
$$;

CREATE OR REPLACE FUNCTION retention._policy_facts(policy retention._policy, params jsonb, oids_are_ours boolean)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN jsonb_build_object(
        'name', policy.name, 'type', policy.type,
        'compiled', retention._with_doubts(policy.compiled, policy.arguments, policy.search_path),
        'table', retention._binding(policy.target, policy.target_oid, oids_are_ours),
        'author', policy.author, 'search_path', policy.search_path,
        'as_of', params -> 'as_of', 'cutoff', params #> ARRAY['cutoffs', policy.name],
        'keep_newest', params -> 'newest' -> policy.name, 'archive', retention._destination_facts(policy));
END
$$;

CREATE OR REPLACE FUNCTION retention._subject_facts(
    subject retention._subject, oids_are_ours boolean, declared boolean DEFAULT true, problem text DEFAULT null
)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN jsonb_build_object(
        'table', retention._binding(subject.target, subject.target_oid, oids_are_ours), 'kind', subject.kind,
        'id', retention._with_doubts(subject.compiled, to_jsonb(subject.id), subject.search_path)
            || jsonb_build_object('written', subject.id),
        'audit', subject.audit, 'author', subject.author, 'search_path', subject.search_path,
        'declared', declared, 'problem', problem);
END
$$;

-- Where "any_hold" is true in `params`, every kind counts as held.
CREATE OR REPLACE FUNCTION retention._is_held_kind(subject_kind text, params jsonb)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (params -> 'any_hold' = 'true') IS TRUE
        OR EXISTS (SELECT FROM retention._binding_holds(params) AS h WHERE h.kind = subject_kind);
END
$$;

CREATE OR REPLACE FUNCTION retention._link_facts(tables oid[], names text[], ours boolean)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'parent', retention._binding(l.parent, l.parent_oid, ours),
            'child', retention._binding(l.child, l.child_oid, ours),
            'action', l.action, 'foreign_key', l.foreign_key, 'holds', l.holds,
            'match', retention._with_doubts(l.compiled, to_jsonb(l.match), l.search_path),
            'author', l.author, 'search_path', l.search_path)
        FROM retention._link AS l
        WHERE CASE WHEN ARRAY[l.parent, l.child] && names OR ARRAY[l.parent_oid, l.child_oid] && tables
            -- Passing over a protect link would free its parents.
            THEN NOT retention._is_of_dropped_tenant(l.parent, l.parent_oid)
                AND (l.action = 'protect' OR NOT retention._is_of_dropped_tenant(l.child, l.child_oid)) END
        ORDER BY l.parent, l.child, l.foreign_key, l.match));
END
$$;

CREATE OR REPLACE FUNCTION retention._minimum_facts(tables oid[], names text[], params jsonb, ours boolean)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'name', m.name, 'compiled', retention._with_doubts(m.compiled, m.arguments, m.search_path),
            'table', retention._binding(m.target, m.target_oid, ours),
            'author', m.author, 'search_path', m.search_path, 'as_of', params -> 'as_of')
        FROM retention._minimum AS m
        WHERE (m.target IN (SELECT unnest(names)) OR m.target_oid IN (SELECT unnest(tables)))
            AND NOT retention._is_of_dropped_tenant(m.target, m.target_oid)
        ORDER BY m.name));
END
$$;

-- PostgreSQL expects ten tables, and so would read some hundred declarations rather than use their indexes.
CREATE OR REPLACE FUNCTION retention._subjects_on(tables oid[], names text[])
RETURNS SETOF retention._subject
LANGUAGE plpgsql STABLE
ROWS 10
SET enable_seqscan = off
AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM retention._subject AS s
    WHERE (s.target = ANY (names) OR s.target_oid = ANY (tables))
        AND NOT retention._is_of_dropped_tenant(s.target, s.target_oid);
END
$$;

CREATE OR REPLACE FUNCTION retention._policies_on(tables oid[], names text[])
RETURNS SETOF retention._policy
LANGUAGE plpgsql STABLE
ROWS 10
SET enable_seqscan = off
AS $$
BEGIN
    RETURN QUERY SELECT * FROM retention._policy AS p WHERE p.target = ANY (names) OR p.target_oid = ANY (tables);
END
$$;

-- Everything about the tables around `seed`.
CREATE OR REPLACE FUNCTION retention._facts_around(seed oid, params jsonb, known_tables oid[] DEFAULT null)
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    tables constant oid[] := coalesce(known_tables, retention._tables_around(seed));
    names constant text[] := tables::regclass[]::text[];
    ours constant boolean := retention._oids_are_ours();
    has_keys constant boolean := retention._has_application_keys();
    keys constant jsonb := CASE WHEN has_keys THEN retention._key_facts(tables) ELSE '[]' END;
    erasure constant jsonb := retention._erasure_facts(tables, params, ours);
    -- Their queries take longer to plan and to start than it takes to see that there are none.
    links constant jsonb := CASE WHEN EXISTS (SELECT FROM retention._link)
        THEN retention._link_facts(tables, names, ours) ELSE '[]' END;
    minimums constant jsonb := CASE WHEN EXISTS (SELECT FROM retention._minimum)
        THEN retention._minimum_facts(tables, names, params, ours) ELSE '[]' END;
BEGIN
    RETURN retention._with_archives((
        WITH subject AS (
            SELECT * FROM retention._subjects_on(tables, names)
        ), derived AS (
            SELECT * FROM retention._derived_subjects(tables) WHERE has_keys
        ), policy AS (
            SELECT p AS stored, p.name, p.author FROM retention._policies_on(tables, names) AS p
        ), author AS (
            SELECT r.oid, r.rolname, r.rolsuper, r.rolbypassrls FROM pg_roles AS r
            WHERE r.rolname = ANY (ARRAY(
                SELECT author FROM subject UNION ALL SELECT author FROM policy
                UNION ALL
                SELECT coalesce(d.author, d.link_author)
                FROM jsonb_to_recordset(links || minimums || keys || coalesce(erasure -> 'rules', '[]'))
                    AS d (author name, link_author name)
            ) || (params ->> 'reader')::name)
        )
        SELECT jsonb_build_object(
            'tables', retention._table_facts(tables),
            'keys', keys,
            'subjects', ARRAY(SELECT retention._subject_facts(s, ours) FROM subject AS s ORDER BY s.position)
                || ARRAY(SELECT retention._subject_facts(d.subject, ours, false, d.problem) FROM derived AS d),
            'held_readers', ARRAY(
                SELECT retention._subject_facts(s, ours) FROM retention._subject AS s
                WHERE s.compiled -> 'reads' <> '[]'
                    AND CASE WHEN s.compiled -> 'reads' ?| names THEN retention._is_held_kind(s.kind, params)
                        AND NOT retention._is_of_dropped_tenant(s.target, s.target_oid) END
                ORDER BY s.position),
            'links', links,
            -- Nothing has expired under a policy that may not act now, so its rows keep their parents.
            'policies', ARRAY(
                SELECT retention._policy_facts(p.stored, params, ours) || CASE
                    WHEN params -> 'waiting' ? p.name OR p.name IN (SELECT x.policy FROM retention._pause AS x)
                    THEN jsonb '{"cutoff": null}' ELSE '{}' END
                FROM policy AS p ORDER BY p.name),
            'minimums', minimums,
            'erasure', erasure,
            'held_kinds', ARRAY(
                SELECT s.kind FROM (SELECT kind FROM subject UNION SELECT (d.subject).kind FROM derived AS d) AS s
                WHERE retention._is_held_kind(s.kind, params) ORDER BY 1),
            'held_tables', ARRAY(
                SELECT DISTINCT retention._binding(h.target, h.target_oid, ours)
                FROM retention._binding_holds(params) AS h
                WHERE h.kind IS NULL AND (h.target = ANY (names) OR h.target_oid = ANY (tables)) ORDER BY 1),
            -- Membership passes on privileges, but not attributes.
            'rights', (
                SELECT coalesce(jsonb_object_agg(a.rolname, ARRAY(
                    SELECT b.rolname FROM author AS b
                    WHERE a.rolsuper
                        OR (pg_has_role(a.oid, b.oid, 'USAGE') AND NOT b.rolsuper AND a.rolbypassrls >= b.rolbypassrls)
                    ORDER BY 1)), '{}')
                FROM author AS a))), tables);
END
$$;

-- `relation` narrows a policy to one of its table's partitions. The facts also serve for those `beside` it.
CREATE OR REPLACE FUNCTION retention._facts(
    policy retention._policy, params jsonb, relation oid DEFAULT null, beside oid[] DEFAULT null
)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    target constant oid := to_regclass(policy.target);
    author constant oid := to_regrole(quote_ident(policy.author));
    around jsonb;
BEGIN
    IF params -> 'is_on_shard' = 'true' THEN
        RETURN params #> '{shard,facts}';
    END IF;
    around := retention._facts_around(target, params,
        CASE WHEN params ->> 'erasing' IS NOT NULL THEN retention._tables_around_erasure(ARRAY[target], params ->> 'erasing')
            WHEN relation IS NOT NULL THEN retention._tables_around_partitions(target, relation || beside)
            WHEN params -> 'with_rings' = 'true' THEN retention._with_rings(retention._roots_around(target))
        END);
    PERFORM retention._assert_tenants_declared(target);
    PERFORM retention._assert_no_lost_key(ARRAY(SELECT jsonb_path_query(around, '$.tables[*].oid')::bigint::oid));
    RETURN around || jsonb_build_object(
        'relation', relation::bigint,
        'policy', retention._policy_facts(policy, params, retention._oids_are_ours()) || jsonb_build_object(
            'is_operator', has_type_privilege(author, 'retention._level_operator'::regtype, 'USAGE') IS TRUE,
            'can_lock', has_any_column_privilege(author, target, 'UPDATE') IS TRUE));
END
$$;

-- Who reads a table where no policy says: an author who may, the nearest first.
CREATE OR REPLACE FUNCTION retention._reader_of(rel oid)
RETURNS name
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    near constant text[] := retention._tables_around(rel)::regclass[]::text[];
    reader name;
BEGIN
    SELECT d.author INTO reader
    FROM (
        SELECT 1 AS preference, s.target, s.author FROM retention._subject AS s
        UNION ALL
        SELECT 2, p.target, p.author FROM retention._policy AS p
        UNION ALL
        SELECT 2, m.target, m.author FROM retention._minimum AS m
    ) AS d
    JOIN pg_roles AS r ON r.rolname = d.author
    WHERE has_table_privilege(r.oid, rel, 'SELECT')
    ORDER BY d.target = ANY (near) DESC, d.preference, d.author LIMIT 1;
    IF reader IS NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('no role that has declared a policy or a subject may read %s', rel::regclass);
    END IF;
    RETURN reader;
END
$$;

-- The planner's arguments for a question about one table, apart from any policy.
CREATE OR REPLACE FUNCTION retention._read_by(reader name, rel oid, params jsonb)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object(
        'facts', retention._facts_around(rel, params || jsonb_build_object('reader', reader)),
        'reader', reader, 'table', rel::bigint)
$$;
