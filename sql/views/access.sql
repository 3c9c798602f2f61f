CREATE OR REPLACE VIEW retention.access AS
SELECT
    r.rolname::text AS role,
    substr(t.typname, length('_level_') + 1) AS level
FROM pg_catalog.pg_type AS t
CROSS JOIN LATERAL aclexplode(t.typacl) AS x
INNER JOIN pg_catalog.pg_roles AS r ON x.grantee = r.oid
WHERE
    t.typnamespace = 'retention'::regnamespace
    AND starts_with(t.typname, '_level_')
    AND x.grantee <> t.typowner;
COMMENT ON VIEW retention.access IS 'The levels given with retention.grant_access().';
