-- Tenants: the schemas that a pattern of the policy file covers.

CREATE OR REPLACE FUNCTION retention.matching_schemas(schemas_like text, tables text[] DEFAULT '{}')
RETURNS text[]
LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT ARRAY(
        SELECT n.nspname::text FROM pg_namespace AS n
        WHERE n.nspname LIKE schemas_like AND n.nspname NOT LIKE 'pg\_%'
            AND n.nspname NOT IN ('information_schema', 'retention', 'retention_runner', 'retention_citus')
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
            UNION SELECT m.target, m.target_oid FROM retention._minimum AS m
            UNION SELECT l.parent, l.parent_oid FROM retention._link AS l
            UNION SELECT l.child, l.child_oid FROM retention._link AS l
        ) AS d (name, oid)
        WHERE retention._is_of_dropped_tenant(d.name, d.oid) ORDER BY 1)
$$;

-- Until the file is applied again, a new tenant lacks the subjects, links and minimums that would keep rows.
-- Names one whose tables a policy on this table could remove rows from, or is NULL.
CREATE OR REPLACE FUNCTION retention._undeclared_tenant(target oid)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._pattern) THEN
        RETURN NULL;
    END IF;
    RETURN (
        WITH concerned AS MATERIALIZED (
            SELECT p.*, n.nspname, s.is_shared
            FROM retention._owned_by(ARRAY[target]) AS o
            JOIN pg_class AS c ON c.oid = o.rel
            JOIN pg_namespace AS n ON n.oid = c.relnamespace
            CROSS JOIN retention._pattern AS p
            CROSS JOIN LATERAL (SELECT format('%I.%I', n.nspname, c.relname) = ANY (p.shared)) AS s (is_shared)
            WHERE p.object NOT IN ('policy', 'guard')
                AND (s.is_shared OR (c.relname = ANY (p.tables) AND n.nspname <> ALL (p.schemas)))
        )
        SELECT format('schema %I lacks the %s %s of the policy file', t.name, p.object, p.name)
        FROM concerned AS p, unnest(retention.matching_schemas(p.schemas_like, p.tables)) AS t (name)
        WHERE (p.is_shared OR t.name = p.nspname) AND t.name <> ALL (p.schemas)
        LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION retention._assert_tenants_declared(target oid)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    gap constant text := retention._undeclared_tenant(target);
BEGIN
    IF gap IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = gap, HINT = 'Run "pg-retention apply FILE --confirm".';
    END IF;
END
$$;

-- Where a pattern gives each tenant a kind of subject of its own, the tenants that this kind does not belong to.
CREATE OR REPLACE FUNCTION retention._other_tenants(subject_kind text)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT unnest(array_remove(p.schemas, own.name)) FROM retention._pattern AS p, unnest(p.schemas) AS own (name)
        WHERE p.object = 'subject' AND strpos(p.template ->> 'kind', '{schema}') > 0
            AND lower(replace(p.template ->> 'kind', '{schema}', own.name)) = lower(subject_kind))
$$;
