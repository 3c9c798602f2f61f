-- The copy that is to replace a partition exists from one transaction of a run to the next. Meanwhile it is a
-- member of the extension, so that no dump has it, and so that it is never confused with a table of the user's.

CREATE OR REPLACE FUNCTION retention._copy_name(run retention._run, partition oid)
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$ SELECT format('pg_retention_copy_%s_%s', partition, run.run_id) $$;

CREATE OR REPLACE FUNCTION retention._copies()
RETURNS TABLE (copy oid, name text, partition oid, run_id bigint)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    RETURN QUERY
    SELECT c.oid, c.relname::text, part[1]::oid, part[2]::bigint
    FROM pg_class AS c, regexp_match(c.relname, '^pg_retention_copy_([0-9]+)_([0-9]+)$') AS part
    WHERE c.relname LIKE 'pg\_retention\_copy\_%' AND c.relkind = 'r' AND EXISTS (
        SELECT FROM pg_depend AS d JOIN pg_extension AS e ON e.oid = d.refobjid
        WHERE (d.classid, d.objid, d.deptype) = (c.tableoid, c.oid, 'e') AND e.extname = 'pg_retention' OFFSET 0);
END
$$;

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
        EXECUTE format('ALTER EXTENSION pg_retention DROP TABLE %1$s; DROP TABLE %1$s', name);
    END IF;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
    RETURN;
WHEN dependent_objects_still_exist THEN
    RAISE WARNING 'the leftover copy % was not dropped, because other objects depend on it', name;
END
$$;

-- Drops what a cancel, a termination or a crash has left.
CREATE OR REPLACE FUNCTION retention._drop_abandoned_copies()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._drop_copy(c.copy) FROM retention._copies() AS c
    WHERE (SELECT retention._is_alive(r) FROM retention._run AS r WHERE r.run_id = c.run_id) IS NOT TRUE;
END
$$;
