CREATE OR REPLACE FUNCTION retention._link_record(link retention._link)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_strip_nulls(to_jsonb(link) - '{parent_oid, child_oid, compiled, search_path, is_recursive}'::text[]
        || jsonb_build_object('holds', nullif(link.holds, true), 'recursive', nullif(link.is_recursive, false)))
    WHERE link.action IS NOT NULL
$$;

-- The tables that a change to a link can take from holds and minimums: its child, and those that a recursive link,
-- this one or one further up, may reach through that.
CREATE OR REPLACE FUNCTION retention._tables_from(child oid)
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    WITH linked AS (
        SELECT retention._root(k.confrelid)::oid AS above, retention._root(k.conrelid)::oid AS below
        FROM retention._linked_keys() AS l JOIN pg_constraint AS k ON k.oid = l.key
        WHERE EXISTS (SELECT FROM retention._link AS r WHERE r.is_recursive)
    )
    SELECT child || array_remove(
        retention._closure(ARRAY[retention._root(child)::oid], array_agg(above), array_agg(below)), child)
    FROM linked
$$;

-- The routes of a 'hold' or a 'minimum' into each table that has any, by its OID. A stale declaration gives none.
CREATE OR REPLACE FUNCTION retention._routes_into(tables oid[], keeper text)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT coalesce(jsonb_object_agg(t.rel::text, r.routes), '{}')
    FROM unnest(tables) AS t (rel),
        jsonb_build_object('facts', retention._facts_around(t.rel, NULL), 'table', t.rel::bigint) AS a (given),
        coalesce(CASE keeper
            WHEN 'hold' THEN retention._ask('links.hold_routes', a.given)
            WHEN 'minimum' THEN retention._ask('links.minimum_routes', a.given) END) AS r (routes)
    WHERE r.routes <> '[]'
$$;

CREATE OR REPLACE FUNCTION retention._has_lost_routes(before jsonb, keeper text)
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT NOT retention._routes_into(ARRAY(SELECT jsonb_object_keys(before)::oid), keeper) @> before
$$;

-- The relations through which active holds reach a link's child and the tables below it. NULL if there is no hold.
CREATE OR REPLACE FUNCTION retention._hold_routes(child oid)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT retention._routes_into(retention._tables_from(child), 'hold')
    WHERE child IS NOT NULL AND EXISTS (SELECT FROM retention._hold AS h WHERE h.released_at IS NULL)
$$;

-- The same for minimums. NULL where there is no minimum, so that other declarations pay nothing.
CREATE OR REPLACE FUNCTION retention._minimum_routes(child oid)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT retention._routes_into(retention._tables_from(child), 'minimum')
    WHERE EXISTS (SELECT FROM retention._minimum)
$$;

-- Why a change to a link needs an approval, if it has taken one of those routes away. Otherwise NULL.
CREATE OR REPLACE FUNCTION retention._stops_minimums(link retention._link, routes_before jsonb)
RETURNS text[]
LANGUAGE sql
AS $$
    SELECT ARRAY[format('a minimum no longer keeps the same rows of %s along with %s', link.child, link.parent)]
    WHERE retention._has_lost_routes(routes_before, 'minimum')
$$;

CREATE OR REPLACE FUNCTION retention._assert_holds_still_reach(link retention._link, routes_before jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._has_lost_routes(routes_before, 'hold') THEN
        RAISE object_in_use USING
            MESSAGE = format('active holds reach %s through its link from %s', link.child, link.parent),
            HINT = 'Release them first.';
    END IF;
END
$$;

-- The planner finds no route through a link whose table was renamed, so it cannot say what a change would free.
CREATE OR REPLACE FUNCTION retention._assert_change_can_be_judged(link retention._link, approval text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    renamed text;
BEGIN
    SELECT format('%s was renamed to %s', t.name, n.name) INTO renamed
    FROM (VALUES (link.parent, link.parent_oid), (link.child, link.child_oid)) AS t (name, oid),
        retention._new_name(t.name, t.oid) AS n (name)
    WHERE n.name IS NOT NULL AND retention._oids_are_ours()
        -- Nothing passes through a link that has lost a table.
        AND EXISTS (SELECT FROM pg_class AS c WHERE c.oid IN (link.parent_oid, to_regclass(link.parent)))
        AND EXISTS (SELECT FROM pg_class AS c WHERE c.oid IN (link.child_oid, to_regclass(link.child)));
    IF FOUND AND (EXISTS (SELECT FROM retention._hold AS h WHERE h.released_at IS NULL)
        OR coalesce(btrim(approval), '') = '' AND (link.action = 'protect' OR EXISTS (SELECT FROM retention._minimum))
    ) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the link from %s to %s cannot be changed or dropped, since %s',
                link.parent, link.child, renamed),
            DETAIL = 'It may keep rows that are held, protected or under a minimum.',
            HINT = 'First declare it unchanged under the new name with retention.set_link(), or rename the table back.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._checked_link(link retention._link, old retention._link, context jsonb)
RETURNS retention._link
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
BEGIN
    PERFORM retention._bound_lock_waits();
    IF link.action IS NULL OR link.action NOT IN ('delete', 'set_null', 'protect', 'ignore') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('there is no link action "%s"', link.action),
            HINT = 'The actions are delete, set_null, protect and ignore.';
    ELSIF link.is_recursive AND link.action <> 'delete' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('a %s link cannot be recursive', link.action), HINT = 'Only a delete link can.';
    END IF;
    IF link.match IS NOT NULL THEN
        IF link.foreign_key IS NOT NULL OR link.action IN ('ignore', 'set_null') THEN
            RAISE invalid_parameter_value USING
                MESSAGE = 'match declares a relation that has no foreign key',
                HINT = 'It goes with delete or protect, and not with foreign_key.';
        END IF;
        link.compiled := retention._compile_again(context, 'match', link.match,
            jsonb_build_object('p', link.parent, 'c', link.child),
            CASE old.match WHEN link.match THEN old.compiled END);
        PERFORM retention._command(context, format(
            'EXPLAIN SELECT FROM %s AS p, %s AS c WHERE %s', link.parent, link.child, link.compiled ->> 'sql'));
    END IF;
    IF link.action = 'delete' THEN
        PERFORM retention._command(context, format('EXPLAIN DELETE FROM %s', link.child));
    END IF;
    RETURN link;
END
$$;

-- The policies that could remove other rows once this link is there. A recursive one changes keys further down too.
CREATE OR REPLACE FUNCTION retention._policies_affected_by(link retention._link)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT array_agg(DISTINCT p.name)
    FROM (
        SELECT to_regclass(link.parent)::oid
        UNION
        SELECT k.confrelid FROM pg_constraint AS k
        WHERE link.is_recursive AND k.oid IN (SELECT retention._keys_below(link, NULL, NULL))
    ) AS t (parent), unnest(retention._policies_reaching(t.parent)) AS p (name)
$$;

-- Why a link with holds => false needs an approval. Raises if it has none.
CREATE OR REPLACE FUNCTION retention._stops_holds(link retention._link, approval text)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    reason constant text := format('a hold on a row of %s no longer covers its rows in %s', link.parent, link.child);
BEGIN
    IF coalesce(btrim(approval), '') = '' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'a link with holds => false needs an approval',
            DETAIL = format('It may remove more than before, because %s.', reason),
            HINT = 'Pass approval => ''REFERENCE'' once the change is approved.';
    END IF;
    RETURN reason;
END
$$;

-- Whether a stored link is the one that `new` replaces. Two tables have one link for each key named, one for all
-- their keys, and one with a match.
CREATE OR REPLACE FUNCTION retention._is_same_link(stored retention._link, new retention._link)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT (stored.parent = new.parent OR stored.parent_oid = new.parent_oid AND retention._oids_are_ours())
        AND (stored.child = new.child OR stored.child_oid = new.child_oid AND retention._oids_are_ours())
        AND stored.foreign_key IS NOT DISTINCT FROM new.foreign_key AND (stored.match IS NULL) = (new.match IS NULL)
$$;

CREATE OR REPLACE FUNCTION retention._store_link(new retention._link)
RETURNS void
LANGUAGE sql
AS $$
    DELETE FROM retention._link AS l WHERE retention._is_same_link(l, new);
    INSERT INTO retention._link VALUES (new.*);
$$;

-- Checks `new`, and raises unless it can be declared. `policies` are those whose work it changes, and `reasons`
-- say why it needed its approval.
CREATE OR REPLACE FUNCTION retention._rehearse_link(
    old retention._link, new retention._link, context jsonb, approval text,
    OUT compiled jsonb, OUT is_same boolean, OUT policies text[], OUT reasons text[]
)
LANGUAGE plpgsql
AS $$
DECLARE
    neighbours jsonb;
    undercuts text[];
    routes jsonb;
    counted text[];
    total_before bigint;
BEGIN
    PERFORM retention._begin_rehearsal(new.author);
    new := retention._checked_link(new, old, context);
    compiled := new.compiled;
    is_same := to_jsonb(old) - 'match' - 'search_path' IS NOT DISTINCT FROM to_jsonb(new) - 'match' - 'search_path';
    IF NOT is_same THEN
        neighbours := retention._neighbours(new.parent_oid, new.author);
        undercuts := retention._undercuts(new.parent_oid);
        IF (old.action, old.compiled -> 'sql', old.is_recursive)
            IS DISTINCT FROM (new.action, new.compiled -> 'sql', new.is_recursive)
            OR old.compiled -> 'declared_under' <> new.compiled -> 'declared_under'
            OR retention._replacements(old.compiled) IS NOT NULL THEN
            policies := retention._policies_affected_by(new);
        END IF;
        IF policies IS NOT NULL AND (new.action IN ('delete', 'set_null') OR old.action = 'protect') THEN
            reasons := ARRAY[format('policy "%s" reaches %s', policies[1], new.parent)];
            counted := policies;
        END IF;
        routes := retention._minimum_routes(new.child_oid);
        IF routes <> '{}' THEN
            counted := ARRAY(SELECT DISTINCT unnest(counted || retention._policies_reaching(new.child_oid)));
        END IF;
        total_before := retention._total_unless_approved(counted, approval);
        IF NOT new.holds AND old.holds IS NOT FALSE THEN
            reasons := reasons || retention._stops_holds(new, approval);
        END IF;
        PERFORM retention._store_link(new);
        PERFORM retention._ask('links.check_link', jsonb_build_object(
            'facts', retention._facts_around(new.parent_oid, NULL), 'parent', new.parent_oid::bigint,
            'match', compiled));
        PERFORM retention._assert_neighbours_work(new.parent_oid, new.author, neighbours);
        reasons := reasons || retention._new_undercuts(new.parent_oid, undercuts)
            || retention._stops_minimums(new, routes) || retention._replacements(old.compiled);
    END IF;
    IF reasons IS NOT NULL AND coalesce(btrim(approval), '') = '' THEN
        PERFORM retention._refuse_unapproved('this link', reasons,
            (SELECT retention._planned_total(counted) - total_before WHERE total_before IS NOT NULL));
    END IF;
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN;
END
$$;

CREATE OR REPLACE FUNCTION retention._declare_link(
    parent regclass, child regclass, action text, match text, foreign_key text, approval text, holds boolean,
    is_recursive boolean, path name[], author retention._caller
)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    context constant jsonb := retention._author_context(author, path);
    new retention._link := ROW(
        retention._checked_table(parent), parent, retention._checked_table(child), child, lower(btrim(action)),
        foreign_key, match, NULL, author, context ->> 'search_path', holds IS NOT FALSE, is_recursive IS TRUE);
    old retention._link;
    version bigint;
    rehearsed record;
    routes jsonb;
BEGIN
    LOOP
        version := retention._declarations_version();
        SELECT * INTO old FROM retention._link AS l WHERE retention._is_same_link(l, new);
        rehearsed := retention._rehearse_link(old, new, context, approval);
        EXIT WHEN retention._close_gate_if_unchanged(version, author);
    END LOOP;
    new.compiled := rehearsed.compiled;
    IF rehearsed.is_same THEN
        UPDATE retention._link AS l SET search_path = new.search_path
        WHERE retention._is_same_link(l, new) AND l.search_path <> new.search_path;
        RETURN;
    END IF;
    -- A hold may have been placed since the rehearsal, so this is checked with the gate closed.
    PERFORM retention._assert_change_can_be_judged(old, approval)
    WHERE (old.action, old.match, old.holds, old.is_recursive)
        IS DISTINCT FROM (new.action, new.match, new.holds, new.is_recursive);
    routes := retention._hold_routes(child);
    PERFORM retention._store_link(new);
    PERFORM retention._assert_holds_still_reach(new, routes);
    PERFORM retention._restart_intervals(rehearsed.policies);
    PERFORM retention._note_change(
        'link', new.parent, retention._link_record(old), retention._link_record(new), approval, rehearsed.reasons);
END
$$;

CREATE OR REPLACE FUNCTION retention.set_link(
    parent regclass, child regclass, action text, match text DEFAULT null, foreign_key text DEFAULT null,
    approval text DEFAULT null, holds boolean DEFAULT true, recursive boolean DEFAULT false
)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._declare_link(
        parent, child, action, match, foreign_key, approval, holds, recursive, pg_catalog.current_schemas(false),
        current_user)
$$;
COMMENT ON FUNCTION retention.set_link IS
'Says what removing a parent does to its children (delete, set_null, protect or ignore), and whether holds reach them.';
