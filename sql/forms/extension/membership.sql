-- What belongs to the extension, and so what a dump of the database has.

CREATE OR REPLACE FUNCTION retention._is_managed()
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS $$ SELECT false $$;

-- The tables and sequences of ours whose contents go with the database, into a dump or to a subscriber.
CREATE OR REPLACE FUNCTION retention._dumped_relations()
RETURNS SETOF regclass
LANGUAGE sql STABLE
AS $$
    SELECT unnest(e.extconfig)::regclass FROM pg_extension AS e WHERE e.extname = 'pg_retention'
$$;

-- A restore creates the extension anew, so all else starts empty.
CREATE OR REPLACE FUNCTION retention._forget_undumped()
RETURNS void
LANGUAGE sql
AS $$ SELECT $$;

-- When an extension's script grants anything on an object, PostgreSQL records all of the object's privileges
-- as initial ones, which pg_dump leaves out. After an update that would include the levels.
CREATE OR REPLACE FUNCTION retention._keep_levels_in_dumps()
RETURNS void
LANGUAGE sql
AS $$
    WITH ours (classid, objid, owner) AS (
        SELECT tableoid, oid, proowner FROM pg_proc WHERE pronamespace = 'retention'::regnamespace
        UNION ALL SELECT tableoid, oid, relowner FROM pg_class WHERE relnamespace = 'retention'::regnamespace
        UNION ALL SELECT tableoid, oid, typowner FROM pg_type WHERE typnamespace = 'retention'::regnamespace
        UNION ALL SELECT tableoid, oid, nspowner FROM pg_namespace WHERE nspname = 'retention'
    ), forgotten AS (
        -- From PostgreSQL 17 on, an initial privilege also depends on its role.
        DELETE FROM pg_shdepend AS d USING ours AS o
        WHERE d.dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND (d.classid, d.objid, d.deptype) = (o.classid, o.objid, 'i') AND d.refobjid <> o.owner
    )
    UPDATE pg_init_privs AS p SET initprivs = ARRAY(
        SELECT item FROM unnest(p.initprivs) AS item, aclexplode(ARRAY[item]) WITH ORDINALITY AS x
        WHERE x.ordinality = 1 AND x.grantee IN (0, o.owner, 'pg_database_owner'::regrole))
    FROM ours AS o WHERE (p.classoid, p.objoid, p.objsubid) = (o.classid, o.objid, 0)
$$;

-- Version 0.1.0 stored a timeline without its _backup_mark(). After 0.2.0, a missing mark is the sign of a copy.
UPDATE retention._home SET timeline = retention._timeline()
WHERE
    timeline = split_part(retention._timeline(), '/', 1)
    AND EXISTS (
        SELECT FROM pg_catalog.pg_extension
        WHERE extname = 'pg_retention' AND extversion = '0.2.0'
    );
