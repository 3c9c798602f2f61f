-- Which tables are related, by keys, links, partitioning and inheritance.

CREATE OR REPLACE FUNCTION retention._root(rel oid)
RETURNS oid
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(pg_partition_root(rel)::oid, rel)
$$;

-- A table with its partitions and the tables that inherit from it. Most have none, and are quick to tell.
CREATE OR REPLACE FUNCTION retention._family(rel oid)
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (SELECT CASE WHEN c.relhassubclass THEN retention._partition_tree(rel) ELSE ARRAY[rel] END
        FROM pg_class AS c WHERE c.oid = rel);
END
$$;

-- The top of a table's partition tree, or else the table and all that it inherits from.
CREATE OR REPLACE FUNCTION retention._lineage_roots(rel oid)
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN retention._root(rel) || ARRAY(
        SELECT unnest(retention._lineage_roots(i.inhparent)) FROM pg_inherits AS i
        WHERE i.inhrelid = retention._root(rel));
END
$$;

-- The tables from which others inherit, other than as partitions.
CREATE OR REPLACE FUNCTION retention._inherited_tables()
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF pg_relation_size('pg_inherits') = 0 THEN
        RETURN '{}';
    END IF;
    -- Asked once for each parent. Partitioned tables and indexes have no file, which is the quickest test for them.
    RETURN ARRAY(
        SELECT p.inhparent FROM (SELECT DISTINCT inhparent FROM pg_inherits OFFSET 0) AS p
        WHERE pg_relation_filenode(p.inhparent) IS NOT NULL OR p.inhparent IN (SELECT ftrelid FROM pg_foreign_table));
END
$$;

-- As _relations, without archives.
CREATE OR REPLACE FUNCTION retention._live_relations()
RETURNS TABLE (parent oid, child oid, removes boolean, protects boolean, owns boolean, is_upward boolean)
LANGUAGE plpgsql STABLE
ROWS 100
AS $$
DECLARE
    inherited constant oid[] := retention._inherited_tables();
BEGIN
    -- Each query takes longer to plan than it takes to see that it has nothing to find.
    IF retention._has_application_keys() THEN
        RETURN QUERY
        SELECT retention._root(k.parent), retention._root(k.child),
            coalesce(k.link_action = 'delete', k.on_delete = 'c'),
            coalesce(k.link_action = 'protect', k.on_delete IN ('a', 'r')), k.owns, false
        FROM retention._keys() AS k;
    END IF;
    IF pg_relation_size('retention._link') > 0 THEN
        -- Under both meanings of each name, so that a link whose table was replaced is noticed.
        RETURN QUERY
        SELECT retention._root(p.oid), retention._root(c.oid), l.action = 'delete', l.action = 'protect',
            l.action = 'delete' AND l.holds, false
        FROM retention._link AS l,
            LATERAL (VALUES (to_regclass(l.parent)::oid), (l.parent_oid)) AS p (oid),
            LATERAL (VALUES (to_regclass(l.child)::oid), (l.child_oid)) AS c (oid)
        WHERE p.oid IS NOT NULL AND c.oid IS NOT NULL;
    END IF;
    IF inherited = '{}' THEN
        RETURN;
    END IF;
    -- Tables that inherit share rows, so what reaches one reaches the other.
    RETURN QUERY
    SELECT pair.parent, pair.child, true, false, true, pair.parent = i.inhrelid
    FROM pg_inherits AS i, LATERAL (VALUES (i.inhparent, i.inhrelid), (i.inhrelid, i.inhparent)) AS pair (parent, child)
    WHERE i.inhparent = ANY (inherited)
        -- A chunk leads to its hypertable, which stands for all its chunks.
        AND (pair.parent = i.inhrelid OR i.inhrelid NOT IN (
            SELECT unnest(CASE WHEN retention._has_timescale() THEN retention._chunk_oids() END)));
END
$$;

-- Every relation between two tables, with a partition standing for its whole tree. Removing a parent
-- `removes` its children, or a child `protects` it, or neither. A hold on a parent covers what it `owns`.
CREATE OR REPLACE FUNCTION retention._relations()
RETURNS TABLE (parent oid, child oid, removes boolean, protects boolean, owns boolean, is_upward boolean)
LANGUAGE plpgsql STABLE
ROWS 100
AS $$
BEGIN
    RETURN QUERY SELECT * FROM retention._live_relations();
    IF NOT EXISTS (SELECT FROM retention._archive_table) THEN
        RETURN;
    END IF;
    -- What covers a table's rows covers their copies, and archives are related as their sources are.
    RETURN QUERY
    WITH copy AS MATERIALIZED (SELECT t.archive, t.source, t.policy, t.action FROM retention._archive_tables() AS t)
    SELECT c.source, c.archive, false, false, true, false FROM copy AS c WHERE c.source IS NOT NULL
    UNION ALL
    SELECT p.parent, c.archive, r.removes AND (p.policy = c.policy AND c.action = 'delete') IS TRUE, false,
        r.owns OR r.removes, false
    FROM retention._live_relations() AS r
    JOIN copy AS c ON c.source = r.child,
        LATERAL (
            SELECT r.parent, NULL
            UNION ALL
            SELECT x.archive, x.policy FROM copy AS x WHERE x.source = r.parent AND x.action = 'delete'
        ) AS p (parent, policy)
    WHERE r.owns OR NOT r.protects;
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
    RETURN ARRAY(SELECT DISTINCT t.oid FROM unnest(retention._partition_tree(VARIADIC tables)) AS t (oid)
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
    removing oid[];
    removed oid[];
    owners oid[];
    owned oid[];
    touched oid[];
BEGIN
    SELECT array_agg(r.parent), array_agg(r.child),
        array_agg(r.parent) FILTER (WHERE r.removes), array_agg(r.child) FILTER (WHERE r.removes),
        -- A parent that passes no hold on can still share a child with one that is removed.
        array_agg(r.parent) FILTER (WHERE r.owns OR r.removes), array_agg(r.child) FILTER (WHERE r.owns OR r.removes)
    INTO parents, children, removing, removed, owners, owned FROM retention._relations() AS r;
    touched := retention._closure(ARRAY[retention._root(seed)], removing, removed);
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

-- Each of `starts`, with itself and every table that its removals reach. A partition stands for its whole tree.
-- `upwards` also goes from a table to those it inherits from, through which its rows can be reached.
CREATE OR REPLACE FUNCTION retention._owned_by(starts oid[], upwards boolean DEFAULT true)
RETURNS TABLE (start oid, rel oid)
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE relation AS MATERIALIZED (
        SELECT * FROM retention._relations() AS r WHERE r.removes AND (upwards OR NOT r.is_upward)
    ),
    below (start, rel) AS (
        SELECT s.oid, retention._root(s.oid) FROM unnest(starts) AS s (oid) WHERE s.oid IS NOT NULL
        UNION
        SELECT b.start, r.child FROM below AS b JOIN relation AS r ON r.parent = b.rel
    )
    SELECT * FROM below
$$;

-- These tables and all that they own, at any depth. Each stands for its partitions.
CREATE OR REPLACE FUNCTION retention._with_owned(tables oid[])
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT retention._closure(
        ARRAY(SELECT DISTINCT retention._root(t.oid) FROM unnest(tables) AS t (oid) WHERE t.oid IS NOT NULL),
        array_agg(r.parent), array_agg(r.child))
    FROM retention._relations() AS r WHERE r.owns
$$;

-- These tables, and those through which protecting or cascading keys lead from them back to them.
CREATE OR REPLACE FUNCTION retention._with_rings(roots oid[])
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    parents oid[];
    children oid[];
BEGIN
    SELECT array_agg(r.parent), array_agg(r.child) INTO parents, children
    FROM retention._relations() AS r WHERE r.protects OR r.removes;
    RETURN retention._with_descendants(ARRAY(
        SELECT unnest(retention._closure(roots, parents, children))
        INTERSECT SELECT unnest(retention._closure(roots, children, parents))));
END
$$;
