-- What a check rests on, read from the catalog without the planner. It shows whether a stored check is current,
-- and which reasons for a row to stay are newer than its plan.

CREATE OR REPLACE FUNCTION retention._guard_changes(guarded oid)
RETURNS uuid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(SELECT c.change_id FROM retention._guard_change AS c WHERE c.rel IN (guarded, 0) ORDER BY 1);
END
$$;

-- Changes with the names, columns and foreign keys of these tables.
CREATE OR REPLACE FUNCTION retention._catalog_mark(tables oid[])
RETURNS text
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
AS $$
BEGIN
    RETURN concat_ws(' ', tables::regclass[],
        (SELECT sum(a.xmin::text::bigint) FROM pg_attribute AS a WHERE a.attrelid = ANY (tables) AND a.attnum > 0),
        (SELECT sum(k.oid::bigint) FROM pg_constraint AS k WHERE k.conrelid = ANY (tables) AND k.contype = 'f'));
END
$$;

-- Where no event trigger tells of a migration, every statement looks for one.
CREATE OR REPLACE FUNCTION retention._is_current(rel oid, changes uuid[], owners oid[], catalog_mark text)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT changes = retention._guard_changes(rel)
        AND (retention._has_event_triggers() OR catalog_mark = retention._catalog_mark(owners))
$$;

-- The table that each stored check is for. One from a dump or a publisher is found by its name.
CREATE OR REPLACE FUNCTION retention._stored_checks()
RETURNS TABLE (check_id uuid, rel oid, is_from_here boolean, planned_at timestamptz)
LANGUAGE sql STABLE
AS $$
    SELECT c.check_id, CASE c.home WHEN h.here THEN c.rel ELSE to_regclass(c.table_name)::oid END, c.home = h.here,
        c.planned_at
    FROM retention._guard_check AS c, retention._database_identity() AS h (here)
$$;

-- A table and all that own it, at any depth. Each stands for its partitions.
CREATE OR REPLACE FUNCTION retention._with_owners(rel oid)
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT retention._closure(ARRAY[retention._root(rel)], array_agg(r.child), array_agg(r.parent))
    FROM retention._relations() AS r WHERE r.owns
$$;

-- Tables, without their partitions, as a list of {oid, name, columns: [{number, name, type}]}.
CREATE OR REPLACE FUNCTION retention._describe_tables(tables oid[])
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object('oid', c.oid::bigint, 'name', c.oid::regclass::text, 'columns', ARRAY(
            SELECT jsonb_build_object('number', a.attnum, 'name', a.attname, 'type', retention._column_type(a))
            FROM pg_attribute AS a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum))
        FROM pg_class AS c WHERE c.oid = ANY (tables) AND NOT c.relispartition ORDER BY c.oid))
$$;

CREATE OR REPLACE FUNCTION retention._column_type(a pg_attribute)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT concat(format_type(a.atttypid, a.atttypmod), ' COLLATE ' || nullif(a.attcollation, 0)::regcollation)
$$;

-- Where a table and some of its columns stand in such a list. That outlasts both renames and restores.
CREATE OR REPLACE FUNCTION retention._place_in(known_tables jsonb, rel oid, column_names text[] DEFAULT '{}')
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT concat(t.place, ARRAY(
        SELECT (SELECT c.place FROM jsonb_array_elements(t.known -> 'columns') WITH ORDINALITY AS c (known, place)
                WHERE c.known ->> 'name' = wanted.name)
        FROM unnest(column_names) AS wanted (name)))
    FROM jsonb_array_elements(known_tables) WITH ORDINALITY AS t (known, place)
    WHERE (t.known ->> 'oid')::oid = retention._root(rel)
$$;

-- Every table that a declared name means or has meant.
CREATE OR REPLACE FUNCTION retention._meant_tables(declared_name text, declared oid, oids_are_ours boolean)
RETURNS SETOF oid
LANGUAGE sql STABLE
AS $$
    SELECT to_regclass(declared_name)::oid UNION SELECT declared WHERE oids_are_ours
    UNION SELECT to_regclass(n.present_table) FROM retention._guard_name AS n WHERE n.declared_table = declared_name
$$;

-- Changes with a declaration's expressions, and when something that they rely on is replaced.
CREATE OR REPLACE FUNCTION retention._meaning_digest(compiled jsonb)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT md5(concat(compiled, CASE WHEN retention._calls_something(compiled) THEN retention._replacements(compiled) END))
$$;

-- All that could keep a row of the first of `owners`. A reason binds while its `kind` is held, or always if it has
-- none. A key or a link has a `parent` instead, and binds while a reason on that does.
CREATE OR REPLACE FUNCTION retention._guard_reasons(owners oid[], known_tables jsonb)
RETURNS TABLE (id text, rel oid, kind text, parent oid, column_names text[])
LANGUAGE plpgsql STABLE
SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    tables constant oid[] := retention._with_descendants(owners);
    ours constant boolean := retention._oids_are_ours();
BEGIN
    RETURN QUERY
    SELECT concat_ws(' ', r.what, retention._place_in(known_tables, r.rel, r.column_names),
        retention._place_in(known_tables, r.parent)), r.rel, r.kind, r.parent, r.column_names
    FROM (
        SELECT concat_ws(' ', 'subject', s.kind, s.author, retention._meaning_digest(s.compiled)), t.oid, s.kind,
            NULL::oid, '{}'::text[]
        FROM retention._subject AS s, retention._meant_tables(s.target, s.target_oid, ours) AS t (oid)
        UNION ALL
        SELECT 'key to ' || (d.subject).kind, (d.subject).target_oid, (d.subject).kind, NULL, ARRAY[(d.subject).id]
        FROM retention._derived_subjects(tables) AS d
        UNION ALL
        SELECT concat_ws(' ', 'minimum', m.name, m.author, retention._meaning_digest(m.compiled)), t.oid, NULL, NULL, '{}'
        FROM retention._minimum AS m, retention._meant_tables(m.target, m.target_oid, ours) AS t (oid)
        UNION ALL
        SELECT 'key', k.child, NULL, k.parent, retention._column_names(k.child, c.conkey)
        FROM retention._keys(tables) AS k JOIN pg_constraint AS c ON c.oid = k.key WHERE k.owns
        UNION ALL
        SELECT concat_ws(' ', 'link', l.author, retention._meaning_digest(l.compiled)), c.oid, NULL, p.oid, '{}'
        FROM retention._link AS l, retention._meant_tables(l.child, l.child_oid, ours) AS c (oid),
            retention._meant_tables(l.parent, l.parent_oid, ours) AS p (oid)
        WHERE l.match IS NOT NULL AND l.action = 'delete' AND l.holds AND p.oid = ANY (tables)
        UNION ALL
        -- No event trigger could refuse to drop the key. The planner never knows of this reason.
        SELECT 'lost key', l.rel, (l.known).kind, NULL, ARRAY(
            SELECT a.attname::text FROM pg_attribute AS a
            WHERE a.attrelid = l.rel AND a.attname::text = ANY ((l.known).column_names))
        FROM retention._lost_keys(tables) AS l WHERE NOT retention._has_event_triggers()
    ) AS r (what, rel, kind, parent, column_names)
    WHERE r.rel = ANY (tables)
    UNION ALL
    -- The plan has the first of these ids in it. It also lists the partitions under a held partition.
    SELECT unnest(ARRAY['#hold ' || t.oid::regclass] || CASE WHEN t.oid <> retention._root(t.oid)
        AND cardinality(retention._family(t.oid)) > 1 THEN ARRAY[retention._family(t.oid)::text] END),
        t.oid, NULL, NULL, '{}'
    FROM retention._hold AS h, retention._meant_tables(h.target, h.target_oid, ours) AS t (oid)
    WHERE h.kind IS NULL AND h.released_at IS NULL AND t.oid = ANY (tables);
END
$$;

-- A check with no plan yet. It takes any row for covered while a reason to stay binds the table.
CREATE OR REPLACE FUNCTION retention._blank_check(rel oid)
RETURNS retention._guard_check
LANGUAGE plpgsql
AS $$
DECLARE
    blank retention._guard_check;
BEGIN
    -- The changes are read first, so one that commits during the planning outdates the result.
    blank.changes := retention._guard_changes(rel);
    blank.owners := retention._with_owners(rel);
    blank.catalog_mark := retention._catalog_mark(blank.owners);
    blank.relies_on := retention._definitions_near(blank.owners);
    blank.definitions_mark := retention._definitions_mark(blank.relies_on);
    blank.check_id := gen_random_uuid();
    blank.home := retention._database_identity();
    blank.rel := rel;
    blank.table_name := rel::regclass;
    blank.planned_at := clock_timestamp();
    blank.tables := retention._tables_around(rel);
    blank.is_refitted := false;
    blank.known_tables := retention._describe_tables(blank.tables);
    SELECT coalesce(array_agg(r.id) FILTER (WHERE NOT r.id ^@ 'lost key'), '{}'),
        array_remove(coalesce(array_agg(DISTINCT r.kind), '{}'), NULL),
        bool_or(r.kind IS NULL AND r.parent IS NULL) IS TRUE
    INTO blank.known_reasons, blank.kinds, blank.binds_always
    FROM retention._guard_reasons(blank.owners, blank.known_tables) AS r;
    blank.old_values := retention._old_values(rel, to_jsonb(ARRAY(
        SELECT unnest(retention._column_names(rel, k.conkey)) FROM pg_constraint AS k
        WHERE k.conrelid = rel AND k.contype = 'f'
        UNION SELECT n.present_column FROM retention._guard_name AS n
        WHERE n.table_oid = rel AND n.present_column <> '')));
    RETURN blank;
END
$$;
