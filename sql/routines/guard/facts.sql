-- The planner's input for a guard, in which every declaration also stands under today's names; see names.sql.

-- Each table that a declared name has meant, with the new names of its columns.
CREATE OR REPLACE FUNCTION retention._meanings(table_name text)
RETURNS TABLE (present_table text, table_oid oid, renamed jsonb)
LANGUAGE sql STABLE
AS $$
    SELECT n.present_table, to_regclass(n.present_table)::oid,
        coalesce(jsonb_object_agg(n.declared_column, n.present_column ORDER BY n.column_number DESC)
            FILTER (WHERE n.present_column <> n.declared_column), '{}')
    FROM retention._guard_name AS n
    WHERE n.declared_table = table_name AND to_regclass(n.present_table) IS NOT NULL GROUP BY n.present_table
$$;

-- `renamed` maps each alias to the new names of its table's columns.
CREATE OR REPLACE FUNCTION retention._with_new_names(compiled jsonb, renamed jsonb)
RETURNS jsonb
LANGUAGE sql STRICT
AS $$
    SELECT retention._ask('guard.with_new_names', jsonb_build_object('expression', compiled, 'renamed', renamed))
$$;

-- Adds a copy of each declaration and table hold that has a new name in it. The caller rolls that back.
-- Nothing is updated, since that would wait for a transaction that is declaring.
CREATE OR REPLACE FUNCTION retention._copy_with_new_names()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO retention._subject OVERRIDING SYSTEM VALUE
    SELECT (copy.renamed).* FROM (
        SELECT jsonb_populate_record(s, jsonb_build_object(
            'position', -(pg_current_xact_id()::text::bigint * 65536 + row_number() OVER ()),
            'target', m.present_table, 'target_oid', m.table_oid, 'author', retention._present_role(s.author),
            'compiled', retention._with_new_names(s.compiled, jsonb_build_object('t', m.renamed)))) AS renamed
        FROM retention._subject AS s, retention._meanings(s.target) AS m
        WHERE (m.present_table, m.renamed, retention._present_role(s.author)) <> (s.target, '{}', s.author)
        OFFSET 0
    ) AS copy;

    INSERT INTO retention._link
    SELECT (copy.renamed).* FROM (
        SELECT jsonb_populate_record(l, jsonb_build_object(
            'parent', p.present_table, 'parent_oid', p.table_oid, 'child', c.present_table, 'child_oid', c.table_oid,
            'author', retention._present_role(l.author), 'foreign_key', k.name,
            'compiled', retention._with_new_names(
                l.compiled, jsonb_build_object('p', p.renamed, 'c', c.renamed)))) AS renamed
        FROM retention._link AS l, retention._meanings(l.parent) AS p, retention._meanings(l.child) AS c,
            -- A delete link whose key was renamed stands for every key between its tables.
            LATERAL (SELECT CASE WHEN l.action <> 'delete' OR EXISTS (
                SELECT FROM pg_constraint AS f WHERE f.conname = l.foreign_key::name
                    AND retention._root(f.conrelid) = retention._root(c.table_oid)) THEN l.foreign_key END) AS k (name)
        WHERE (p.present_table, c.present_table, p.renamed, c.renamed, retention._present_role(l.author), k.name)
            IS DISTINCT FROM (l.parent, l.child, '{}', '{}', l.author, l.foreign_key)
        OFFSET 0
    ) AS copy;

    INSERT INTO retention._minimum
    SELECT (copy.renamed).* FROM (
        SELECT jsonb_populate_record(k, jsonb_build_object(
            -- The planner finds the original by what stands before the separator.
            'name', concat(k.name, chr(31), gen_random_uuid()),
            'target', m.present_table, 'target_oid', m.table_oid, 'author', retention._present_role(k.author),
            'compiled', k.compiled || jsonb_strip_nulls(jsonb_build_object(
                'clock', retention._with_new_names(k.compiled -> 'clock', jsonb_build_object('t', m.renamed)),
                'only_if', retention._with_new_names(k.compiled -> 'only_if', jsonb_build_object('t', m.renamed)),
                'clearable', ARRAY(
                    SELECT coalesce(m.renamed ->> c, c) FROM jsonb_array_elements_text(k.compiled -> 'clearable') AS c)
            )))) AS renamed
        FROM retention._minimum AS k, retention._meanings(k.target) AS m
        WHERE (m.present_table, m.renamed, retention._present_role(k.author)) <> (k.target, '{}', k.author)
        OFFSET 0
    ) AS copy;

    INSERT INTO retention._hold OVERRIDING SYSTEM VALUE
    SELECT (copy.renamed).* FROM (
        SELECT jsonb_populate_record(h, jsonb_build_object(
            'hold_id', -(pg_current_xact_id()::text::bigint * 65536 + row_number() OVER ()),
            'target', m.present_table, 'target_oid', m.table_oid)) AS renamed
        FROM retention._hold AS h, retention._meanings(h.target) AS m
        WHERE h.kind IS NULL AND h.released_at IS NULL AND m.present_table <> h.target
        OFFSET 0
    ) AS copy;
END
$$;

-- The planner's arguments for a guarded table: every kind counts as held, and every name is today's.
CREATE OR REPLACE FUNCTION retention._guard_facts(rel oid, reader name)
RETURNS jsonb
LANGUAGE plpgsql
SET jit = off
AS $$
DECLARE
    given jsonb;
BEGIN
    IF NOT current_setting('transaction_read_only')::boolean THEN
        -- So that the copies are not taken for new declarations.
        SET LOCAL pg_retention.is_copying = on;
        PERFORM retention._copy_with_new_names();
    END IF;
    given := retention._read_by(reader, rel, '{"any_hold": true}');
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN given;
END
$$;

-- The subjects that lost a column while no guard was watching, and have not been declared again.
CREATE OR REPLACE FUNCTION retention._lost_subjects()
RETURNS TABLE (rel bigint, kind text)
LANGUAGE sql STABLE
AS $$
    SELECT DISTINCT m.table_oid::bigint, s.kind
    FROM retention._subject AS s, retention._meanings(s.target) AS m, jsonb_object_keys(s.compiled -> 'columns') AS c
    WHERE NOT EXISTS (
            SELECT FROM retention._guard_name AS n WHERE (n.declared_table, n.declared_column) = (s.target, c)
                AND (n.present_column IS NOT NULL OR retention._has_event_triggers()))
        AND NOT EXISTS (
            SELECT FROM retention._subject AS later
            WHERE (later.target_oid, later.kind) = (s.target_oid, s.kind) AND later.position > s.position)
$$;
