-- The rows behind a plan. A definer says where they are; the caller reads them with her own rights.

-- A ctid means the same row only in one snapshot, and while nobody can rewrite its table.
CREATE OR REPLACE FUNCTION retention._pin_tables(tables oid[])
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    pinned record;
BEGIN
    PERFORM retention._refuse_on_shards(tables, 'an export', 'Its nodes share no snapshot. Select the rows yourself.');
    IF NOT retention._has_one_snapshot() THEN
        RAISE invalid_transaction_state USING
            MESSAGE = 'an export needs one snapshot for all its rows',
            HINT = 'Call it after BEGIN ISOLATION LEVEL REPEATABLE READ, or run "pg-retention export".';
    END IF;
    PERFORM retention._bound_lock_waits();
    FOR pinned IN
        SELECT c.oid::regclass AS name, c.relfilenode FROM pg_class AS c
        WHERE c.relkind IN ('r', 'p') AND c.oid = ANY (tables)
    LOOP
        EXECUTE format('LOCK TABLE ONLY %s IN ACCESS SHARE MODE', pinned.name);
        -- An older snapshot would find a rewritten table empty.
        IF pg_relation_filenode(pinned.name) <> pinned.relfilenode THEN
            RAISE serialization_failure USING
                MESSAGE = format('table %s was rewritten after the export''s snapshot was taken', pinned.name),
                HINT = 'Export again.';
        END IF;
    END LOOP;
END
$$;

-- The rows that _plan_rows counts, a few thousand of one table or partition at a time.
CREATE OR REPLACE FUNCTION retention._list_rows(
    policy retention._policy, params jsonb, relation oid, rels oid[], tids tid[]
)
RETURNS SETOF retention._count
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    query constant jsonb := retention._ask('plan.export_query', jsonb_build_object(
        'facts', retention._facts(policy, params, relation), 'after_others', rels IS NOT NULL));
BEGIN
    RETURN QUERY SELECT * FROM retention._query(
        NULL::retention._count, query -> 'context', query ->> 'statement', NULL,
        retention._held_ids(query -> 'held', params), rels, tids);
END
$$;

CREATE OR REPLACE FUNCTION retention._list_policy(policy retention._policy, params jsonb, rels oid[], tids tid[])
RETURNS SETOF retention._count
LANGUAGE plpgsql
AS $$
DECLARE
    p record;
    is_dropped boolean;
    chunk retention._count;
BEGIN
    IF policy.type <> 'partition' THEN
        RETURN QUERY SELECT * FROM retention._list_rows(policy, params, NULL, rels, tids);
        RETURN;
    END IF;
    FOR p IN SELECT * FROM retention._describe_partitions(policy, params) AS d WHERE d.is_expired OR d.expires_by_row
    LOOP
        -- A partition is dropped only where deleting its rows would remove the same ones.
        is_dropped := CASE WHEN p.is_expired
            THEN (retention._judge_partition(policy, params, p.oid, rels, tids)).free_rows IS NOT NULL END;
        FOR chunk IN SELECT * FROM retention._list_rows(policy, params, p.oid, rels, tids) LOOP
            chunk.action := CASE WHEN is_dropped THEN 'drop_partition' ELSE chunk.action END;
            RETURN NEXT chunk;
        END LOOP;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._export_places(policies text[], keep jsonb, plan_id text)
RETURNS TABLE (policy text, target text, action text, rel oid, tids tid[])
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    params constant jsonb := retention._run_parameters(NULL, keep, plan_id, policies);
    p record;
    listed text;
BEGIN
    PERFORM retention._pin_tables(ARRAY(
        SELECT unnest(retention._tables_around(to_regclass(named.target))) FROM retention._policy AS named
        WHERE (policies IS NULL OR named.name = ANY (policies)) AND to_regclass(named.target) IS NOT NULL));
    FOR p IN
        SELECT (l.line).*, l.without_rels, l.without_tids FROM retention._plan_lines(params, policies, true) AS l
    LOOP
        IF p.affected IS NULL THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('the rows of policy "%s" cannot be exported', p.policy),
                DETAIL = format('The plan says: %s.', p.note),
                HINT = 'Mend that, or name the other policies.';
        ELSIF p.affected > 0 AND p.policy IS DISTINCT FROM listed THEN
            listed := p.policy;
            RETURN QUERY SELECT listed, c.target, c.action, c.rels[1], c.tids
            FROM retention._list_policy(retention._named_policy(listed), params, p.without_rels, p.without_tids) AS c;
        END IF;
    END LOOP;
END
$$;

-- Runs as the caller. The settings make each value read back as it was.
CREATE OR REPLACE FUNCTION retention._export_read(target text, rel oid, tids tid[])
RETURNS TABLE (stored_in text, data json)
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp
SET row_security = off
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET intervalstyle = 'postgres'
SET extra_float_digits = 1
SET bytea_output = 'hex'
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    is_partition constant boolean := pg_partition_root(rel) IS NOT NULL;
    -- A right on a partitioned table covers its partitions, but reading through it visits them all.
    -- An inheritance child may have more columns than its parent shows.
    source constant text := CASE WHEN is_partition AND NOT has_table_privilege(rel, 'SELECT')
        THEN target ELSE 'ONLY ' || rel::regclass END;
    rows_read bigint;
BEGIN
    RETURN QUERY EXECUTE coalesce(retention._compressed_export(rel), format(
        'SELECT $3, row_to_json(t.*) FROM %s AS t WHERE t.ctid = ANY ($2) AND t.tableoid = $1', source))
        USING rel, tids, CASE WHEN is_partition THEN target ELSE rel::regclass::text END;
    GET DIAGNOSTICS rows_read = ROW_COUNT;
    IF rows_read <> cardinality(tids) THEN
        RAISE serialization_failure USING
            MESSAGE = format('rows of %s moved during the export', target), HINT = 'Export again.';
    END IF;
END
$$;

-- STABLE and with no SET clause, so that it is inlined and its rows stream.
CREATE OR REPLACE FUNCTION retention.export(
    policies text[] DEFAULT null, keep jsonb DEFAULT null, plan_id text DEFAULT null
)
RETURNS TABLE (policy text, target text, action text, stored_in text, data json)
LANGUAGE sql STABLE
AS $$
    SELECT p.policy, p.target, p.action, r.stored_in, r.data
    FROM retention._export_places(policies, keep, plan_id) AS p, retention._export_read(p.target, p.rel, p.tids) AS r
$$;
COMMENT ON FUNCTION retention.export IS
'Every row that a purge would remove or change, as JSON, read with the caller''s rights. Needs REPEATABLE READ.';
