-- Tenants: the schemas that a pattern of the policy file covers.

CREATE OR REPLACE FUNCTION retention.matching_schemas(schemas_like text, tables text[] DEFAULT '{}')
RETURNS text[]
LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT ARRAY(
        SELECT n.nspname::text FROM pg_namespace AS n
        WHERE n.nspname LIKE schemas_like AND n.nspname NOT LIKE 'pg\_%'
            AND n.nspname NOT IN ('information_schema', 'retention', 'retention_runner')
            AND NOT EXISTS (
                SELECT FROM unnest(tables) AS t (name)
                WHERE NOT EXISTS (
                    SELECT FROM pg_class AS c WHERE c.relnamespace = n.oid AND c.relname = t.name::name))
        ORDER BY n.nspname)
$$;
COMMENT ON FUNCTION retention.matching_schemas IS
'The schemas whose names are LIKE a pattern and that have all of some tables. System schemas never match.';

-- Whether a declaration's table went with its tenant's schema. A table that was only renamed or moved
-- still has rows to expire, so it does not count.
CREATE OR REPLACE FUNCTION retention._is_of_dropped_tenant(table_name text, table_oid oid)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    tenant constant text := (parse_ident(table_name))[1];
BEGIN
    IF to_regnamespace(quote_ident(tenant)) IS NOT NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM retention._pattern AS p WHERE tenant = ANY (p.schemas))
        AND NOT EXISTS (SELECT FROM pg_class AS c WHERE c.oid = table_oid AND retention._oids_are_ours());
END
$$;

-- The dropped tenants that still have declarations.
CREATE OR REPLACE FUNCTION retention._dropped_tenants()
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT DISTINCT (parse_ident(d.name))[1]
        FROM (
            SELECT p.target, p.target_oid FROM retention._policy AS p
            UNION SELECT s.target, s.target_oid FROM retention._subject AS s
            UNION SELECT l.parent, l.parent_oid FROM retention._link AS l
            UNION SELECT l.child, l.child_oid FROM retention._link AS l
        ) AS d (name, oid)
        WHERE retention._is_of_dropped_tenant(d.name, d.oid) ORDER BY 1)
$$;
