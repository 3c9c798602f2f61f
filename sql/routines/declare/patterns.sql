-- "pg-retention apply" records here which declarations came from a pattern.

CREATE OR REPLACE FUNCTION retention._pattern_record(pattern retention._pattern)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object('object', pattern.object, 'template', pattern.template, 'schemas', pattern.schemas)
    WHERE pattern.name IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION retention.set_pattern(
    object text, name text, schemas_like text, tables text[], shared text[], template jsonb, schemas text[]
)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    old retention._pattern;
    new retention._pattern := ROW(object, name, schemas_like, tables, shared, template, schemas);
BEGIN
    -- Raises now for a malformed pattern, which would otherwise fail doctor() and every purge.
    PERFORM retention.matching_schemas(schemas_like, tables);
    PERFORM retention._close_gate();
    SELECT * INTO old FROM retention._pattern AS p WHERE (p.object, p.name) = (new.object, new.name);
    -- A dropped tenant is remembered for as long as it has declarations, so that purges pass over them.
    new.schemas := ARRAY(
        SELECT unnest(new.schemas)
        UNION (SELECT unnest(old.schemas) INTERSECT SELECT unnest(retention._dropped_tenants()))
        ORDER BY 1);
    IF old IS NOT DISTINCT FROM new THEN
        RETURN;
    END IF;
    DELETE FROM retention._pattern AS p WHERE (p.object, p.name) = (new.object, new.name);
    INSERT INTO retention._pattern VALUES (new.*);
    PERFORM retention._note_change('pattern', new.object || ' ' || new.name,
        retention._pattern_record(old), retention._pattern_record(new));
END
$$;
COMMENT ON FUNCTION retention.set_pattern IS
'Records that a section of a policy file was declared for each of some schemas. "pg-retention apply" calls it.';

CREATE OR REPLACE FUNCTION retention.drop_pattern(object text, name text)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    old retention._pattern;
BEGIN
    PERFORM retention._close_gate();
    DELETE FROM retention._pattern AS p WHERE (p.object, p.name) = (drop_pattern.object, drop_pattern.name)
    RETURNING * INTO old;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('there is no pattern for %s "%s"', object, name), HINT = 'See retention.patterns.';
    END IF;
    PERFORM retention._note_change('pattern', old.object || ' ' || old.name, retention._pattern_record(old), NULL);
END
$$;
COMMENT ON FUNCTION retention.drop_pattern IS 'Forgets a pattern. The declarations that came from it stay.';
