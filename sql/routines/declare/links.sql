CREATE OR REPLACE FUNCTION retention._link_record(link retention._link)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_strip_nulls(to_jsonb(link) - '{parent_oid, child_oid, compiled, search_path, is_recursive}'::text[]
        || jsonb_build_object('holds', nullif(link.holds, true), 'recursive', nullif(link.is_recursive, false)))
    WHERE link.action IS NOT NULL
$$;

-- The relations through which active holds reach this table; none if a declaration there is stale.
CREATE OR REPLACE FUNCTION retention._hold_routes(child oid)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT retention._ask('links.hold_routes',
        jsonb_build_object('facts', retention._facts_around(child, NULL), 'table', child::bigint))
$$;

CREATE OR REPLACE FUNCTION retention._assert_holds_still_reach(link retention._link, routes_before jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT retention._hold_routes(to_regclass(link.child)) @> routes_before THEN
        RAISE object_in_use USING
            MESSAGE = format('active holds reach %s through its link from %s', link.child, link.parent),
            HINT = 'Release them first.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._checked_link(link retention._link, context jsonb)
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
        link.compiled := retention._compile(context, 'match', link.match,
            jsonb_build_object('p', link.parent, 'c', link.child));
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

CREATE OR REPLACE FUNCTION retention._declare_link(
    parent regclass, child regclass, action text, match text, foreign_key text, approval text, holds boolean,
    is_recursive boolean, path name[], author retention._caller
)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    context constant jsonb := retention._begin_declaring(author, path);
    new constant retention._link := retention._checked_link(ROW(
        retention._checked_table(parent), parent, retention._checked_table(child), child, lower(btrim(action)),
        foreign_key, match, NULL, author, context ->> 'search_path', holds IS NOT FALSE, is_recursive IS TRUE),
        context);
    routes constant jsonb := retention._hold_routes(child);
    neighbours constant jsonb := retention._neighbours(parent, author);
    policies constant text[] := retention._policies_affected_by(new);
    old retention._link;
    place tid;
    reasons text[];
    total_before bigint;
BEGIN
    -- Two tables have one link for each key named, one for all their keys, and one with a match.
    SELECT l.ctid INTO place FROM retention._link AS l
    WHERE (l.parent = new.parent OR l.parent_oid = new.parent_oid AND retention._oids_are_ours())
        AND (l.child = new.child OR l.child_oid = new.child_oid AND retention._oids_are_ours())
        AND l.foreign_key IS NOT DISTINCT FROM new.foreign_key AND (l.match IS NULL) = (new.match IS NULL);
    SELECT * INTO old FROM retention._link AS l WHERE l.ctid = place;
    IF to_jsonb(old) - 'match' - 'search_path' = to_jsonb(new) - 'match' - 'search_path' THEN
        UPDATE retention._link AS l SET search_path = new.search_path
        WHERE l.ctid = place AND l.search_path <> new.search_path;
        RETURN;
    END IF;
    IF (old.action, old.compiled, old.is_recursive) IS DISTINCT FROM (new.action, new.compiled, new.is_recursive)
        AND policies IS NOT NULL THEN
        PERFORM retention._restart_intervals(policies);
        IF new.action IN ('delete', 'set_null') OR old.action = 'protect' THEN
            reasons := ARRAY[format('policy "%s" reaches %s', policies[1], new.parent)];
            total_before := retention._total_unless_approved(policies, approval);
        END IF;
    END IF;
    IF NOT new.holds AND old.holds IS NOT FALSE THEN
        reasons := reasons || retention._stops_holds(new, approval);
    END IF;
    DELETE FROM retention._link AS l WHERE l.ctid = place;
    INSERT INTO retention._link VALUES (new.*);
    PERFORM retention._note_change(
        'link', new.parent, retention._link_record(old), retention._link_record(new), approval, reasons);
    PERFORM retention._ask('links.check_link', jsonb_build_object(
        'facts', retention._facts_around(parent, NULL), 'parent', parent::oid::bigint, 'match', new.compiled));
    PERFORM retention._assert_holds_still_reach(new, routes);
    PERFORM retention._assert_neighbours_work(parent, author, neighbours);
    IF total_before IS NOT NULL THEN
        PERFORM retention._refuse_unapproved('this link', reasons, retention._planned_total(policies) - total_before);
    END IF;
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

CREATE OR REPLACE FUNCTION retention._drop_link(parent_name text, child_name text, approval text, path name[])
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    parents constant text[] := retention._possible_names(parent_name, path);
    children constant text[] := retention._possible_names(child_name, path);
    named retention._link;
    old retention._link;
    routes jsonb;
    policies text[];
    total_before bigint;
BEGIN
    PERFORM retention._close_gate();
    PERFORM retention._assert_fresh_snapshot();
    SELECT * INTO named FROM retention._link AS l WHERE l.parent = ANY (parents) AND l.child = ANY (children)
    ORDER BY array_position(parents, l.parent), array_position(children, l.child), l.action <> 'protect' LIMIT 1;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('there is no link from %s to %s', parent_name, child_name), HINT = 'See retention.links.';
    END IF;
    routes := retention._hold_routes(to_regclass(named.child));
    policies := retention._policies_reaching(to_regclass(named.parent));
    PERFORM retention._restart_intervals(policies);
    IF named.action = 'protect' AND to_regclass(named.child) IS NOT NULL THEN
        total_before := retention._total_unless_approved(policies, approval);
    END IF;
    FOR old IN DELETE FROM retention._link AS l WHERE (l.parent, l.child) = (named.parent, named.child) RETURNING * LOOP
        PERFORM retention._note_change('link', old.parent, retention._link_record(old), NULL, approval);
    END LOOP;
    PERFORM retention._assert_holds_still_reach(named, routes);
    PERFORM retention._assert_frees_nothing('dropping this link', policies, total_before);
END
$$;

CREATE OR REPLACE FUNCTION retention.drop_link(parent text, child text, approval text DEFAULT null)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._drop_link(parent, child, approval, pg_catalog.current_schemas(false))
$$;
COMMENT ON FUNCTION retention.drop_link IS
'Forgets every link between two tables, unless an active hold relies on one.';
