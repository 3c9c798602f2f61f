-- What each foreign key means for retention, once links have overridden what it declares.

CREATE OR REPLACE FUNCTION retention._has_application_keys()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    -- Someone may have put a table of her own in our schema. The names of our keys begin with an underscore.
    PERFORM FROM pg_constraint AS k
    WHERE k.contype = 'f' AND (k.connamespace <> 'retention'::regnamespace OR left(k.conname, 1) <> '_') LIMIT 1;
    RETURN FOUND;
END
$$;

-- The keys that a link names. One that names its key overrides one for all keys between two tables.
CREATE OR REPLACE FUNCTION retention._keys_named_by_links()
RETURNS TABLE (key oid, link retention._link)
LANGUAGE plpgsql STABLE
ROWS 20
AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (k.oid) k.oid, l
    FROM retention._link AS l, unnest(retention._family(to_regclass(l.child))) AS child (oid), LATERAL (
        SELECT c.oid, c.conname, c.confrelid FROM pg_constraint AS c
        WHERE c.conrelid = child.oid AND c.contype = 'f' AND c.conparentid = 0 OFFSET 0) AS k
    WHERE l.match IS NULL AND k.conname = coalesce(l.foreign_key, k.conname)
        AND k.confrelid = ANY (retention._family(to_regclass(l.parent)))
    ORDER BY k.oid, l.foreign_key IS NULL, l.parent DESC, l.child DESC;
END
$$;

-- Whether every row must have a parent: all the key's columns are NOT NULL.
CREATE OR REPLACE FUNCTION retention._is_required_key(child oid, numbers smallint[])
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM pg_attribute AS a
        WHERE a.attrelid = child AND a.attnum = ANY (numbers) AND NOT a.attnotnull
            AND (retention._type_facts(a.atttypid) -> 'not_null')::boolean IS NOT TRUE);
END
$$;

-- The keys below the child of a recursive link, which it turns into delete links too. It leaves alone a
-- key that has a link of its own, one that says SET NULL or SET DEFAULT, and one that leads back up to
-- the link's parent or to an owner of that.
CREATE OR REPLACE FUNCTION retention._keys_below(link retention._link, named oid[], named_actions text[])
RETURNS SETOF oid
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE key AS MATERIALIZED (
        SELECT k.oid, retention._root(k.confrelid) AS parent, retention._root(k.conrelid) AS child, k.confdeltype,
            k.conrelid, k.conkey, named_actions[array_position(named, k.oid)] AS action
        FROM pg_constraint AS k WHERE k.contype = 'f' AND k.conparentid = 0
    ), above (rel) AS (
        SELECT retention._root(to_regclass(link.parent))
        UNION
        SELECT k.parent FROM above JOIN key AS k ON k.child = above.rel
        WHERE k.confdeltype = 'c' OR retention._is_required_key(k.conrelid, k.conkey)
    ), followed AS MATERIALIZED (
        SELECT * FROM key AS k
        WHERE coalesce(k.action = 'delete', k.confdeltype IN ('a', 'r', 'c'))
            AND k.child NOT IN (SELECT rel FROM above)
    ), below (rel) AS (
        SELECT retention._root(to_regclass(link.child))
        UNION
        SELECT k.child FROM below JOIN followed AS k ON k.parent = below.rel
    )
    SELECT k.oid FROM followed AS k JOIN below ON below.rel = k.parent WHERE k.action IS NULL;
END
$$;

-- Each key that a link overrides, by name or by recursion.
CREATE OR REPLACE FUNCTION retention._linked_keys()
RETURNS TABLE (key oid, action text, holds boolean, author name)
LANGUAGE plpgsql STABLE
ROWS 20
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._link) THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH named AS MATERIALIZED (SELECT n.key, (n.link).* FROM retention._keys_named_by_links() AS n)
    SELECT n.key, n.action, n.holds, n.author FROM named AS n
    UNION ALL (
        SELECT DISTINCT ON (below.key) below.key, l.action, true, l.author
        FROM (SELECT array_agg(n.key) AS keys, array_agg(n.action) AS actions FROM named AS n) AS own,
            retention._link AS l, retention._keys_below(l, own.keys, own.actions) AS below (key)
        WHERE l.is_recursive
        ORDER BY below.key, l.parent, l.child);
END
$$;

-- Every foreign key, or those that refer to one of `parents`. `link_action` is NULL where no link overrides it.
-- A parent `owns` its children if a hold on it covers them; `holds` is false if a link has stopped all reach.
CREATE OR REPLACE FUNCTION retention._keys(parents oid[] DEFAULT null)
RETURNS TABLE (
    key oid, parent oid, child oid, on_delete text, link_action text, link_author name, holds boolean, owns boolean
)
LANGUAGE sql STABLE
AS $$
    SELECT k.oid, k.confrelid, k.conrelid, k.confdeltype::text, l.action, l.author, l.holds IS NOT FALSE,
        l.holds IS NOT FALSE AND (k.confdeltype = 'c' OR l.action IS NOT DISTINCT FROM 'delete'
            OR retention._is_required_key(k.conrelid, k.conkey))
    FROM pg_constraint AS k LEFT JOIN retention._linked_keys() AS l ON l.key = k.oid
    WHERE k.contype = 'f' AND k.conparentid = 0 AND (parents IS NULL OR k.confrelid IN (SELECT unnest(parents)))
        -- Each chunk has a copy of its hypertable's keys.
        AND k.conrelid NOT IN (SELECT unnest(CASE WHEN retention._has_timescale() THEN retention._chunk_oids() END))
$$;

CREATE OR REPLACE FUNCTION retention._column_expression(target regclass, column_name text)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT t.facts || jsonb_build_object(
        'sql', format('t."%s"', replace(a.attname, '"', '""')), 'column', a.attname,
        'columns', jsonb_build_object(a.attname, t.facts -> 'type'))
    FROM pg_attribute AS a, LATERAL (SELECT retention._type_facts(a.atttypid) - 'not_null') AS t (facts)
    WHERE a.attrelid = target AND a.attname::text = column_name AND a.attnum > 0 AND NOT a.attisdropped
$$;
