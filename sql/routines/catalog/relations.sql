-- Which tables are related, by keys, links, partitioning and inheritance.

CREATE OR REPLACE FUNCTION retention._root(rel oid)
RETURNS oid
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(pg_partition_root(rel)::oid, rel)
$$;

-- Every relation between two tables, with a partition standing for its whole tree.
CREATE OR REPLACE FUNCTION retention._relations()
RETURNS TABLE (parent oid, child oid, owns boolean, is_upward boolean)
LANGUAGE plpgsql STABLE
ROWS 100
AS $$
BEGIN
    RETURN QUERY
    SELECT retention._root(k.confrelid), retention._root(k.conrelid), k.confdeltype = 'c', false
    FROM pg_constraint AS k WHERE k.contype = 'f' AND k.conparentid = 0
    UNION ALL
    SELECT retention._root(p.oid), retention._root(c.oid), l.action = 'delete', false
    FROM retention._link AS l,
        LATERAL (VALUES (to_regclass(l.parent)::oid), (l.parent_oid)) AS p (oid),
        LATERAL (VALUES (to_regclass(l.child)::oid), (l.child_oid)) AS c (oid)
    WHERE p.oid IS NOT NULL AND c.oid IS NOT NULL
    UNION ALL
    -- Tables that inherit share rows, so what reaches one reaches the other.
    SELECT pair.parent, pair.child, true, pair.parent = i.inhrelid
    FROM pg_inherits AS i, LATERAL (VALUES (i.inhparent, i.inhrelid), (i.inhrelid, i.inhparent)) AS pair (parent, child)
    -- Asked once for each parent, however many partitions it has.
    WHERE i.inhparent = ANY (ARRAY(
        SELECT p.inhparent FROM (SELECT DISTINCT inhparent FROM pg_inherits OFFSET 0) AS p
        WHERE pg_partition_root(p.inhparent) IS NULL));
END
$$;

-- `tables`, and all that can be reached from them by going from a source to the target beside it.
-- A recursive query would spend longer setting up its hash table.
CREATE OR REPLACE FUNCTION retention._closure(tables oid[], sources oid[], targets oid[])
RETURNS oid[]
LANGUAGE plpgsql IMMUTABLE
AS $$
DECLARE
    frontier oid[] := tables;
BEGIN
    WHILE frontier && sources LOOP
        frontier := ARRAY(
            SELECT e.target FROM unnest(sources, targets) AS e (source, target) WHERE e.source = ANY (frontier)
            EXCEPT SELECT unnest(tables));
        tables := tables || frontier;
    END LOOP;
    RETURN tables;
END
$$;

-- `tables` with their partitions and the tables that inherit from them, at any depth.
CREATE OR REPLACE FUNCTION retention._with_descendants(tables oid[])
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(SELECT DISTINCT unnest(retention._partition_tree(t.oid)) FROM unnest(tables) AS t (oid)
                 WHERE t.oid IS NOT NULL ORDER BY 1);
END
$$;

-- The tables that a removal from `seed` could touch, and all their owners. Each stands for its partitions.
CREATE OR REPLACE FUNCTION retention._roots_around(seed oid)
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    parents oid[];
    children oid[];
    owners oid[];
    owned oid[];
    touched oid[];
BEGIN
    SELECT array_agg(r.parent), array_agg(r.child),
        array_agg(r.parent) FILTER (WHERE r.owns), array_agg(r.child) FILTER (WHERE r.owns)
    INTO parents, children, owners, owned FROM retention._relations() AS r;
    touched := retention._closure(ARRAY[retention._root(seed)], owners, owned);
    touched := touched || ARRAY(
        SELECT e.child FROM unnest(parents, children) AS e (parent, child) WHERE e.parent = ANY (touched));
    RETURN retention._closure(touched, owned, owners);
END
$$;

CREATE OR REPLACE FUNCTION retention._tables_around(seed oid)
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT retention._with_descendants(retention._roots_around(seed))
$$;

-- Each of `starts`, with itself and every table that it owns. A partition stands for its whole tree.
-- `upwards` also goes from a table to those it inherits from, through which its rows can be reached.
CREATE OR REPLACE FUNCTION retention._owned_by(starts oid[], upwards boolean DEFAULT true)
RETURNS TABLE (start oid, rel oid)
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE relation AS MATERIALIZED (
        SELECT * FROM retention._relations() AS r WHERE r.owns AND (upwards OR NOT r.is_upward)
    ),
    below (start, rel) AS (
        SELECT s.oid, retention._root(s.oid) FROM unnest(starts) AS s (oid) WHERE s.oid IS NOT NULL
        UNION
        SELECT b.start, r.child FROM below AS b JOIN relation AS r ON r.parent = b.rel
    )
    SELECT * FROM below
$$;
