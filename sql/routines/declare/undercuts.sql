-- A policy's min_keep and min_newest are approved bounds, which another policy or a link must not get round.

-- The tables that any chain of keys, links and inheritance connects with this one.
CREATE OR REPLACE FUNCTION retention._connected_tables(rel oid)
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT retention._with_descendants(retention._closure(ARRAY[retention._root(rel)],
        array_agg(r.parent) || array_agg(r.child), array_agg(r.child) || array_agg(r.parent)))
    FROM retention._relations() AS r
$$;

-- A phrase for each policy around this table that could take rows sooner than another's bound allows.
CREATE OR REPLACE FUNCTION retention._undercuts(rel oid)
RETURNS text[]
LANGUAGE plpgsql
AS $$
DECLARE
    tables oid[];
BEGIN
    IF NOT EXISTS (SELECT FROM retention._policy AS p WHERE p.compiled ?| '{min_keep, min_newest}') THEN
        RETURN '{}';
    END IF;
    tables := retention._connected_tables(rel);
    IF NOT (
        SELECT count(*) > 1 AND count(coalesce(p.compiled -> 'min_keep', p.compiled -> 'min_newest')) > 0
        FROM retention._policy AS p WHERE p.target IN (SELECT unnest(tables::regclass[]::text[]))
    ) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT jsonb_array_elements_text(retention._ask('declare.undercuts', jsonb_build_object(
        'facts', retention._facts_around(rel, NULL, tables), 'policies', retention._compiled_policies()))));
END
$$;

-- Those that a change has added to the ones `before` it; NULL if there are none.
CREATE OR REPLACE FUNCTION retention._new_undercuts(rel oid, before text[])
RETURNS text[]
LANGUAGE sql
AS $$
    SELECT array_agg(u.phrase) FROM unnest(retention._undercuts(rel)) AS u (phrase) WHERE u.phrase <> ALL (before)
$$;
