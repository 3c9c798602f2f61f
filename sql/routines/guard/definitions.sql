-- A subject, link or minimum whose function or view has been replaced could miss a row that must stay. A check
-- remembers what its expressions rely on, and is planned again without an expression once that has changed.

-- All that the declarations on these tables rely on, as compile/definitions.sql lists it.
CREATE OR REPLACE FUNCTION retention._definitions_near(owners oid[])
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(jsonb_agg(DISTINCT r.definition), '[]')
    FROM (
        SELECT s.target, s.target_oid, s.compiled FROM retention._subject AS s
        UNION ALL SELECT m.target, m.target_oid, m.compiled FROM retention._minimum AS m
        UNION ALL SELECT l.child, l.child_oid, l.compiled FROM retention._link AS l
    ) AS d, jsonb_path_query(d.compiled, 'strict $.** ? (@.calls == true).relies_on[*]', silent => true) AS r (definition)
    WHERE CASE WHEN retention._calls_something(d.compiled) THEN retention._with_descendants(owners)
        && ARRAY(SELECT retention._meant_tables(d.target, d.target_oid, retention._oids_are_ours())) END
$$;

-- Changes whenever one of these functions and views does.
CREATE OR REPLACE FUNCTION retention._definitions_mark(relies_on jsonb)
RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    IF relies_on = '[]' THEN
        RETURN '';
    END IF;
    RETURN (
        SELECT coalesce(string_agg(r.row_version, ' ' ORDER BY r.row_version), '')
        FROM jsonb_populate_recordset(NULL::retention._definition, relies_on) AS named, retention._catalog_row(named) AS r);
END
$$;

-- An old snapshot reads the old definition from the catalog, and yet runs the new one.
CREATE OR REPLACE FUNCTION retention._assert_sees_definitions(relies_on jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    own constant xid8 := pg_current_xact_id();
BEGIN
    IF EXISTS (
        SELECT FROM jsonb_populate_recordset(NULL::retention._definition, relies_on) AS named,
            retention._catalog_row(named) AS r,
            LATERAL (
                SELECT f.xmax FROM pg_proc AS f WHERE named.kind = 'function' AND f.oid = r.objid
                UNION ALL SELECT w.xmax FROM pg_rewrite AS w WHERE named.kind = 'view' AND w.ev_class = r.objid
                UNION ALL SELECT c.xmax FROM pg_class AS c WHERE named.kind = 'view' AND c.oid = r.objid
            ) AS ended (by)
        WHERE CASE WHEN ended.by <> '0'::xid
            THEN pg_xact_status((own::text::bigint + age(own::xid) - age(ended.by))::text::xid8) = 'committed' END
    ) THEN
        RAISE serialization_failure USING
            MESSAGE = 'a function or view that a guard relies on has changed since this transaction began',
            HINT = 'Run the transaction again.';
    END IF;
END
$$;

-- Asked after a check has run, since a replacement takes no lock that would keep it out meanwhile.
CREATE OR REPLACE FUNCTION retention._ran_replaced_definition(checked retention._guard_check)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF checked.relies_on = '[]' THEN
        RETURN false;
    ELSIF retention._has_one_snapshot() THEN
        PERFORM retention._assert_sees_definitions(checked.relies_on);
    END IF;
    IF checked.definitions_mark = retention._definitions_mark(checked.relies_on) THEN
        RETURN false;
    END IF;
    RETURN retention._first_replaced(checked.relies_on) IS NOT NULL;
END
$$;
