-- With no event trigger to do it, the partitions that we make ourselves get their table's guard at once.
CREATE OR REPLACE FUNCTION retention._guard_new_partitions(made regclass)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    root constant oid := pg_partition_root(made);
    lacking record;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger AS g WHERE g.tgrelid = root AND g.tgname = 'pg_retention_guard_delete') THEN
        RETURN;
    END IF;
    FOR lacking IN
        SELECT needed.* FROM retention._guard_triggers() AS g, LATERAL (
            SELECT t.rel, g.name, g.author FROM unnest(retention._partition_tree(made)) AS t (rel)
            UNION ALL
            -- A table that has only just been partitioned has no trigger yet for PostgreSQL to pass on.
            SELECT root, 'pg_retention_guard_new_partition', g.author WHERE g.name = 'pg_retention_guard_delete'
        ) AS needed
        WHERE g.rel = root
            AND NOT EXISTS (SELECT FROM pg_trigger AS t WHERE (t.tgrelid, t.tgname) = (needed.rel, needed.name))
        ORDER BY needed.name
    LOOP
        PERFORM retention._put_guard_trigger(lacking.rel, lacking.name, lacking.author, is_asked => false);
    END LOOP;
END
$$;
