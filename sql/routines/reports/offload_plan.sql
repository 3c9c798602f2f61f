-- What an offload would move, and what it would leave.

-- The archives that are meant, each after those whose rows it owns. A row may leave if it was archived from `since`
-- to `until`. An earlier one has expired, and a file would keep it for longer than its archive does.
CREATE OR REPLACE FUNCTION retention._archives_to_offload(policies text[], older_than text, as_of timestamptz)
RETURNS TABLE (archive regclass, since timestamptz, until timestamptz, paused text, below oid[])
LANGUAGE plpgsql
SET timezone = 'UTC'
AS $$
DECLARE
    age interval := '0';
    unknown text;
BEGIN
    SELECT n.name INTO unknown FROM unnest(policies) AS n (name)
    WHERE NOT EXISTS (SELECT FROM retention._archive_tables() AS t WHERE t.policy = n.name)
        AND NOT EXISTS (SELECT FROM retention._archive AS a WHERE a.policy = n.name);
    IF FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('policy "%s" has no archive', unknown), HINT = 'See retention.archives.';
    ELSIF older_than IS NOT NULL THEN
        age := retention._ask('run.normal_period', jsonb_build_object('text', older_than, 'what', 'older_than')) #>> '{}';
    END IF;
    RETURN QUERY
    SELECT t.archive::regclass, coalesce(as_of - (t.stored).keep::interval, '-infinity'), as_of - age,
        retention._offload_pause(t.archive), b.tables
    FROM retention._archive_tables() AS t, retention._archives_below(t.archive) AS b (tables)
    WHERE t.policy = ANY (policies) OR policies IS NULL ORDER BY cardinality(b.tables), (t.stored).name;
END
$$;

CREATE OR REPLACE FUNCTION retention._count_offload(archive regclass, below oid[], bounds jsonb, params jsonb)
RETURNS retention._offload_count
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    facts constant jsonb := retention._facts(retention._offload_rule(archive), params) || retention._facts_around(
        archive, params, ARRAY(SELECT DISTINCT unnest(retention._tables_around(b.rel)) FROM unnest(below) AS b (rel)));
    query constant jsonb := retention._ask('offload.counting', jsonb_build_object(
        'given', retention._offload_facts(facts, params), 'bounds', bounds));
BEGIN
    RETURN (SELECT c FROM retention._query(NULL::retention._offload_count, query -> 'context', query ->> 'statement',
        NULL, retention._held_ids(query -> 'held', params)) AS c);
END
$$;

CREATE OR REPLACE FUNCTION retention.plan_offload(policies text[] DEFAULT null, older_than text DEFAULT null)
RETURNS TABLE (
    archive text, affected bigint, held bigint, requested bigint, protected bigint, recent bigint, expired bigint,
    note text
)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET timezone = 'UTC'
SET jit = off
AS $$
DECLARE
    params constant jsonb := retention._with_open_requests(retention._run_parameters());
    as_of constant timestamptz := params ->> 'as_of';
    bounds constant jsonb := (
        SELECT jsonb_object_agg(a.archive::oid, jsonb_build_object('since', a.since, 'until', a.until))
        FROM retention._archives_to_offload(policies, older_than, as_of) AS a WHERE a.paused IS NULL);
    meant record;
    counted retention._offload_count;
BEGIN
    PERFORM retention._bound_lock_waits();
    FOR meant IN SELECT * FROM retention._archives_to_offload(policies, older_than, as_of) LOOP
        counted := NULL;
        note := 'paused: ' || meant.paused;
        BEGIN
            IF meant.paused IS NULL THEN
                counted := retention._count_offload(meant.archive, meant.below, bounds, params);
            ELSE
                counted.affected := 0;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            note := SQLERRM;
        END;
        RETURN QUERY SELECT meant.archive::text, counted.*, note;
    END LOOP;
END
$$;
COMMENT ON FUNCTION retention.plan_offload IS
'For each archive table, the rows that "pg-retention offload" would move to files, and why the others would stay.';
