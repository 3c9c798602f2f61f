-- A table that is detached keeps its foreign keys, by which a purge still reaches it, but not what was declared on its
-- parent. That loss is recorded like a key with no columns, which is named after the table's parent.

-- The record stands for a table's place under its parent. It is lost once the table is there no more.
CREATE OR REPLACE FUNCTION retention._is_membership(known retention._covering_key)
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS $$
    SELECT known.column_names = '{}' AND NOT known.must_own
$$;

-- The record stands for a link from a parent, by which the rows of one of its tables own those of another table.
CREATE OR REPLACE FUNCTION retention._is_inherited_link(known retention._covering_key)
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS $$
    SELECT known.column_names = '{}' AND known.must_own
$$;

-- Records what the tables that a command names would lose if it detached them.
CREATE OR REPLACE FUNCTION retention._remember_detached(command text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    kinds constant text[] := retention._held_kinds();
    ours constant boolean := retention._oids_are_ours();
BEGIN
    INSERT INTO retention._covering_key
    WITH link AS (
        SELECT r.kind, r.source, l.parent, l.parent_oid, l.child, l.child_oid FROM retention._link AS l, (
            SELECT k.kind, NULL, retention._tables_of_kind(k.kind) FROM unnest(kinds) AS k (kind)
            UNION ALL SELECT NULL, t.name, retention._with_owned(ARRAY[to_regclass(t.name), CASE WHEN ours THEN t.oid END])
            FROM retention._covering_sources() AS t) AS r (kind, source, tables)
        WHERE l.match IS NOT NULL AND l.action = 'delete' AND l.holds
            AND retention._root(to_regclass(l.parent)) = ANY (r.tables)
    ), declared (kind, source, name, oid, id, owned) AS (
        SELECT s.kind, NULL::text, s.target, s.target_oid, s.id, NULL::oid
        FROM retention._subject AS s WHERE s.kind = ANY (kinds)
        UNION SELECT NULL, t.name, t.name, t.oid, NULL, NULL FROM retention._covering_sources() AS t
        -- Even a minimum that passes nothing on covers its own partitions.
        UNION SELECT NULL, m.target, m.target, m.target_oid, NULL, NULL FROM retention._minimum AS m
        UNION SELECT l.kind, l.source, l.child, l.child_oid, NULL, NULL FROM link AS l
        UNION SELECT l.kind, l.source, l.parent, l.parent_oid, NULL, coalesce(to_regclass(l.child), l.child_oid) FROM link AS l
    )
    SELECT gen_random_uuid(), d.kind, d.source, i.inhparent::regclass::text, pair.child::regclass::text,
        pair.parent::regclass::text, '{}', d.owned IS NOT NULL, retention._newest_subject(), pair.child, pair.parent, '{}',
        retention._database_identity()
    FROM declared AS d,
        unnest(retention._with_descendants(ARRAY[to_regclass(d.name), CASE WHEN ours THEN d.oid END])) AS p (oid)
    JOIN pg_inherits AS i ON i.inhparent = p.oid JOIN pg_class AS c ON c.oid = i.inhrelid,
        LATERAL (VALUES (coalesce(d.owned, c.oid), CASE WHEN d.owned IS NULL THEN i.inhparent ELSE c.oid END))
            AS pair (child, parent)
    WHERE retention._mentions(command, c.relname) AND NOT EXISTS (
        SELECT FROM retention._subject AS s WHERE (s.kind, s.id) = (d.kind, d.id) AND to_regclass(s.target) = c.oid);
END
$$;
