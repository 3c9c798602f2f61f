-- Raises unless the links between the tables of `named` can be dropped without this approval, or it is given.
CREATE OR REPLACE FUNCTION retention._rehearse_unlinking(named retention._link, policies text[], approval text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    total_before bigint;
    undercuts text[];
    routes jsonb;
BEGIN
    IF coalesce(btrim(approval), '') <> '' OR to_regclass(named.child) IS NULL THEN
        RETURN;
    END IF;
    routes := retention._minimum_routes(to_regclass(named.child));
    IF routes <> '{}' THEN
        policies := ARRAY(SELECT DISTINCT unnest(policies || retention._policies_reaching(to_regclass(named.child))));
    END IF;
    IF named.action = 'protect' OR routes <> '{}' THEN
        total_before := retention._total_unless_approved(policies, approval);
    END IF;
    PERFORM retention._begin_rehearsal();
    undercuts := retention._undercuts(to_regclass(named.child));
    DELETE FROM retention._link AS l WHERE (l.parent, l.child) = (named.parent, named.child);
    PERFORM retention._refuse_unapproved('dropping this link', reasons,
        (SELECT retention._planned_total(policies) - total_before WHERE total_before IS NOT NULL))
    FROM retention._stops_minimums(named, routes) AS reasons WHERE reasons IS NOT NULL;
    PERFORM retention._assert_frees_nothing('dropping this link', policies, total_before);
    PERFORM retention._refuse_unapproved('dropping this link', reasons, 0)
    FROM retention._new_undercuts(to_regclass(named.child), undercuts) AS reasons WHERE reasons IS NOT NULL;
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN;
END
$$;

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
    version bigint;
BEGIN
    LOOP
        version := retention._declarations_version();
        SELECT * INTO named FROM retention._link AS l WHERE l.parent = ANY (parents) AND l.child = ANY (children)
        ORDER BY array_position(parents, l.parent), array_position(children, l.child), l.action <> 'protect' LIMIT 1;
        IF NOT FOUND THEN
            RAISE undefined_object USING
                MESSAGE = format('there is no link from %s to %s', parent_name, child_name),
                HINT = 'See retention.links.';
        END IF;
        policies := retention._policies_reaching(to_regclass(named.parent));
        PERFORM retention._rehearse_unlinking(named, policies, approval);
        EXIT WHEN retention._close_gate_if_unchanged(version);
    END LOOP;
    PERFORM retention._assert_change_can_be_judged(named, approval);
    routes := retention._hold_routes(to_regclass(named.child));
    PERFORM retention._restart_intervals(policies);
    FOR old IN DELETE FROM retention._link AS l WHERE (l.parent, l.child) = (named.parent, named.child) RETURNING * LOOP
        PERFORM retention._note_change('link', old.parent, retention._link_record(old), NULL, approval);
    END LOOP;
    PERFORM retention._assert_holds_still_reach(named, routes);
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
