-- The facts about a partition leave out its siblings where those cannot matter, so that the work on each
-- does not grow with their number.

-- These partitions, with all above and below them.
CREATE OR REPLACE FUNCTION retention._lineage(partitions oid[])
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        SELECT pg_partition_ancestors(p.oid)::oid FROM unnest(partitions) AS p (oid)
        UNION SELECT unnest(retention._with_descendants(partitions)) ORDER BY 1);
END
$$;

-- Whether a key refers to one of these partitions, or a link names a table of their lineage.
CREATE OR REPLACE FUNCTION retention._is_referenced(partitions oid[], lineage oid[])
RETURNS boolean
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    -- A key that refers to a parent has a part for each partition.
    RETURN EXISTS (
        SELECT FROM unnest(retention._with_descendants(partitions)) AS t (relation), LATERAL (
            SELECT d.classid, d.objid FROM pg_depend AS d
            WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = t.relation OFFSET 0) AS d
        WHERE d.classid = 'pg_constraint'::regclass
            AND (SELECT k.confrelid FROM pg_constraint AS k WHERE k.oid = d.objid) = ANY (lineage)
    ) OR EXISTS (
        SELECT FROM retention._link AS l
        WHERE ARRAY[l.parent_oid, l.child_oid, to_regclass(l.parent), to_regclass(l.child)]::oid[] && lineage);
END
$$;

-- Whether following relations down from a table can lead back into it.
CREATE OR REPLACE FUNCTION retention._is_in_cycle(root oid)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT root = ANY (retention._closure(
            array_agg(r.child) FILTER (WHERE r.parent = root), array_agg(r.parent), array_agg(r.child)))
        FROM retention._relations() AS r) IS TRUE;
END
$$;

-- Whether a partition of `root` outside `lineage` has a key, a hold, a subject or a minimum of its own,
-- or a link names any.
CREATE OR REPLACE FUNCTION retention._has_special_sibling(root oid, lineage oid[])
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM (
            SELECT unnest(ARRAY[k.conrelid, k.confrelid]) FROM pg_constraint AS k
            WHERE k.contype = 'f' AND k.conparentid = 0
            UNION ALL
            SELECT unnest(ARRAY[h.target_oid, to_regclass(h.target)]) FROM retention._hold AS h WHERE h.kind IS NULL
            UNION ALL
            SELECT unnest(ARRAY[s.target_oid, to_regclass(s.target)]) FROM retention._subject AS s
            UNION ALL
            SELECT unnest(ARRAY[m.target_oid, to_regclass(m.target)]) FROM retention._minimum AS m
        ) AS named (rel)
        WHERE named.rel <> ALL (lineage) AND retention._root(named.rel) = root
    ) OR EXISTS (
        SELECT FROM retention._link AS l,
            unnest(ARRAY[l.parent_oid, l.child_oid, to_regclass(l.parent), to_regclass(l.child)]) AS named (rel)
        WHERE retention._root(named.rel) = root);
END
$$;

-- As _tables_around, for some partitions of `parent`.
CREATE OR REPLACE FUNCTION retention._tables_around_partitions(parent oid, partitions oid[])
RETURNS oid[]
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    root constant oid := retention._root(parent);
    lineage constant oid[] := retention._lineage(partitions);
    is_referenced constant boolean := retention._is_referenced(partitions, lineage);
BEGIN
    IF (parent = ANY (lineage)) IS NOT TRUE THEN
        RETURN retention._tables_around(parent);
    ELSIF NOT is_referenced AND NOT EXISTS (
        SELECT FROM pg_constraint AS k
        WHERE k.conrelid = ANY (lineage) AND k.contype = 'f' AND (k.confdeltype = 'c'
            OR retention._is_required_key(k.conrelid, k.conkey) OR k.oid IN (SELECT key FROM retention._linked_keys()))
    ) THEN
        RETURN lineage;
    -- A child's other owner may be in a sibling, and only what is declared on the root reaches it unseen.
    ELSIF retention._is_in_cycle(root)
        OR (is_referenced AND (parent <> root OR retention._has_special_sibling(root, lineage))) THEN
        RETURN retention._tables_around(parent);
    END IF;
    RETURN lineage || retention._with_descendants(array_remove(retention._roots_around(parent), root));
END
$$;
