-- The copy that is to replace a partition. PostgreSQL can freeze only committed rows, so the copy has to exist from
-- one transaction of a run to the next, and a crash can leave it behind. It is therefore sealed between the two.

CREATE OR REPLACE FUNCTION retention._copy_name(run retention._run, partition oid)
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$ SELECT format('pg_retention_copy_%s_%s', partition, run.run_id) $$;

-- After a restore, a copy has another OID and no partition, and is only good to be dropped.
CREATE OR REPLACE FUNCTION retention._copies()
RETURNS TABLE (copy oid, name text, partition oid, run_id bigint)
LANGUAGE plpgsql STABLE
SET jit = off
AS $$
BEGIN
    RETURN QUERY
    SELECT c.oid, c.relname::text, CASE WHEN c.oid = s.copy THEN s.partition END, s.run_id
    FROM retention._shrink AS s, LATERAL (SELECT * FROM pg_class WHERE relname = s.copy_name OFFSET 0) AS c
    WHERE c.oid = s.copy OR obj_description(c.oid, 'pg_class') LIKE 'Rows that stay while pg\_retention shrinks %';
END
$$;

-- pg_dump leaves out the members of an extension, and nothing else. Returns whether it will leave out this copy.
CREATE OR REPLACE FUNCTION retention._keep_from_dumps(copy regclass, should boolean)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._is_managed() THEN
        RETURN false;
    ELSIF should <> EXISTS (
        SELECT FROM pg_depend AS d WHERE (d.classid, d.objid, d.deptype) = ('pg_class'::regclass, copy, 'e')
    ) THEN
        EXECUTE format('ALTER EXTENSION pg_retention %s TABLE %s', CASE WHEN should THEN 'ADD' ELSE 'DROP' END, copy);
    END IF;
    RETURN should;
END
$$;

-- A copy has no grants, and row security with no policy. Forcing that shuts its owner out too, but would fail a dump
-- that included the copy.
CREATE OR REPLACE FUNCTION retention._seal_copy(copy regclass, should boolean)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    EXECUTE format('ALTER TABLE %s %s ROW LEVEL SECURITY', copy,
        CASE WHEN retention._keep_from_dumps(copy, should) THEN 'FORCE' ELSE 'NO FORCE' END);
END
$$;

CREATE OR REPLACE FUNCTION retention._forget_copy(gone oid)
RETURNS void
LANGUAGE sql
AS $$ UPDATE retention._shrink SET copy = NULL, copy_name = NULL WHERE copy = gone $$;

-- One that is locked is left for the next time.
CREATE OR REPLACE FUNCTION retention._drop_copy(copy oid)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    name constant text := retention._partition_name(copy);
BEGIN
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    EXECUTE format('LOCK TABLE %s', name);
    IF to_regclass(name) = copy THEN
        PERFORM retention._keep_from_dumps(copy, false);
        EXECUTE format('DROP TABLE %s', name);
        PERFORM retention._forget_copy(copy);
    END IF;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
    RETURN;
WHEN dependent_objects_still_exist THEN
    RAISE WARNING 'the leftover copy % was not dropped, because other objects depend on it', name;
END
$$;

-- A large copy is costly to throw away, so it is not tried again sooner than this.
CREATE OR REPLACE FUNCTION retention._shrink_rest_period()
RETURNS interval
LANGUAGE sql IMMUTABLE
AS $$ SELECT interval '20 hours' $$;

-- Drops what a cancel, a termination or a crash has left.
CREATE OR REPLACE FUNCTION retention._drop_abandoned_copies()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._shrink) THEN
        RETURN;
    END IF;
    PERFORM retention._drop_copy(c.copy) FROM retention._copies() AS c
    WHERE (SELECT retention._is_alive(r) FROM retention._run AS r WHERE r.run_id = c.run_id) IS NOT TRUE;
    DELETE FROM retention._shrink AS s WHERE s.partition IN (
        SELECT x.partition FROM retention._shrink AS x
        WHERE x.tried_at < clock_timestamp() - retention._shrink_rest_period()
            AND NOT EXISTS (SELECT FROM retention._copies() AS c WHERE c.name = x.copy_name)
        FOR UPDATE SKIP LOCKED);
END
$$;
