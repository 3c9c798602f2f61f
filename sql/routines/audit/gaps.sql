-- Records that cannot tell whose rows they counted: those of 0.1.0, which name only a table's first subject,
-- those of what a trigger did, and those whose owners could not all be read.

-- The tables whose rows can be those of a subject of this kind in only one way: by one subject of their own.
CREATE OR REPLACE FUNCTION retention._named_in_one_way(subject_kind text, tables_of_kind oid[])
RETURNS SETOF oid
LANGUAGE sql STABLE
AS $$
    WITH subject AS (
        SELECT retention._root(to_regclass(s.target)) AS rel, s.id FROM retention._subjects() AS s
        WHERE s.kind = subject_kind
    ), way AS (
        SELECT retention._root(k.child) AS child, retention._root(k.parent) AS parent,
            retention._column_names(c.conrelid, c.conkey) AS columns,
            retention._column_names(c.confrelid, c.confkey) AS referred
        FROM retention._keys() AS k JOIN pg_constraint AS c ON c.oid = k.key
        WHERE k.owns OR k.on_delete = 'c' OR k.link_action = 'delete'
        UNION ALL
        SELECT retention._root(to_regclass(l.child)), retention._root(to_regclass(l.parent)), NULL, NULL
        FROM retention._link AS l WHERE l.action = 'delete' AND l.match IS NOT NULL
    ), other_way AS (
        -- A key that only repeats the parent's id is the child's own subject.
        SELECT w.child FROM way AS w
        WHERE w.parent = ANY (tables_of_kind) AND (
            EXISTS (SELECT FROM way AS up WHERE up.child = w.parent AND up.parent = ANY (tables_of_kind))
            OR EXISTS (SELECT FROM subject AS s WHERE s.rel = w.parent AND (s.id = ANY (w.referred)) IS NOT TRUE)
            OR NOT EXISTS (SELECT FROM subject AS s WHERE s.rel = w.child AND s.id = ANY (w.columns)))
    )
    SELECT s.rel FROM subject AS s WHERE NOT EXISTS (SELECT FROM other_way AS o WHERE o.child = s.rel)
    GROUP BY s.rel HAVING count(*) = 1
$$;

-- The records that may have rows of a subject of this kind without naming it. A NULL kind means any.
CREATE OR REPLACE FUNCTION retention._audit_gaps(of_kind text)
RETURNS TABLE (target text, action text, purged_at timestamptz)
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    kind text;
    reached oid[];
    plain oid[];
    targets text[];
BEGIN
    IF NOT EXISTS (SELECT FROM retention._audit AS a WHERE NOT a.names_all) THEN
        RETURN;
    END IF;
    FOR kind IN SELECT DISTINCT s.kind FROM retention._subject AS s WHERE s.audit AND s.kind = coalesce(of_kind, s.kind)
    LOOP
        reached := ARRAY(SELECT retention._root(t) FROM unnest(retention._tables_of_kind(kind)) AS t);
        plain := ARRAY(SELECT retention._named_in_one_way(kind, reached));
        targets := ARRAY(SELECT unnest(retention._family(t))::regclass::text FROM unnest(reached) AS t);
        RETURN QUERY
        SELECT a.target, a.action, a.purged_at FROM retention._audit AS a
        WHERE NOT a.names_all AND a.target = ANY (targets) AND a.affected > 0
            AND (a.subject_kind = kind AND a.target = ANY (plain::regclass[]::text[])) IS NOT TRUE;
    END LOOP;
END
$$;
