-- Reading a Citus table: the planner's statement runs on each shard, with only the tables' names changed, and the
-- answers are put together here. Citus's own planner refuses most of these statements, and miscounts some.

-- Runs one query on each of these nodes, in parallel and outside our transaction. Each gives one jsonb.
CREATE OR REPLACE FUNCTION retention._ask_nodes(nodes integer[], queries text[])
RETURNS SETOF jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    answer record;
BEGIN
    PERFORM 'PRAGMA:disable:check';
    IF coalesce(cardinality(nodes), 0) = 0 THEN
        RETURN;
    END IF;
    FOR answer IN
        SELECT r.* FROM (
            SELECT array_agg(n.nodename) AS hosts, array_agg(n.nodeport) AS ports, array_agg(q.query) AS queries
            FROM unnest(nodes, queries) AS q (node, query)
            LEFT JOIN pg_dist_node AS n ON n.groupid = q.node AND n.noderole = 'primary'
        ) AS a, master_run_on_worker(a.hosts, a.ports, a.queries, parallel => true) AS r
    LOOP
        IF NOT answer.success THEN
            RAISE connection_failure USING MESSAGE = format(
                'Citus node %s:%s did not answer: %s', answer.node_name, answer.node_port, answer.result);
        END IF;
        RETURN NEXT answer.result::jsonb;
    END LOOP;
END
$$;

-- The Citus tables that a statement names, with their partitions. Fails unless they lie together.
CREATE OR REPLACE FUNCTION retention._sharded_tables_in(statement text, reads jsonb)
RETURNS oid[]
LANGUAGE plpgsql
AS $$
DECLARE
    named constant oid[] := ARRAY(
        SELECT c.oid
        FROM jsonb_array_elements_text(
            retention._ask('citus.names_in_statement', jsonb_build_object('statement', statement))) AS n (name)
        JOIN pg_class AS c ON c.oid = to_regclass(n.name));
    placements constant jsonb := retention._placements(named);
    home record;
    stray regclass;
BEGIN
    IF placements IS NULL THEN
        RETURN NULL;
    END IF;
    SELECT p.key::oid::regclass AS name, p.value -> 'group' AS colocation INTO home FROM jsonb_each(placements) AS p
    ORDER BY p.value -> 'is_reference', reads ? p.key::oid::regclass::text, p.key::oid LIMIT 1;
    SELECT min(t.rel) INTO stray FROM unnest(named) AS t (rel), LATERAL (SELECT placements -> t.rel::text) AS p (placed)
    WHERE (p.placed -> 'is_reference' = 'true' OR (p.placed -> 'group' = home.colocation
        AND (p.placed ->> 'column' IS NULL OR NOT reads ? t.rel::regclass::text))) IS NOT TRUE;
    IF stray IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s cannot be read from a shard of %s', stray, home.name),
            DETAIL = 'A statement on a shard would not see all of its rows.',
            HINT = 'Let a subquery read only reference tables, or the tables of the same tenant schema.';
    END IF;
    RETURN retention._with_descendants(named);
END
$$;

-- For each slice of these tables: its node, and its shards in the order of `tables`. Reference tables alone make
-- one slice, on any node that has them.
CREATE OR REPLACE FUNCTION retention._slices(tables oid[])
RETURNS TABLE (node integer, names text[], rels oid[])
LANGUAGE sql STABLE
AS $$
    WITH shard AS MATERIALIZED (
        SELECT * FROM retention._shards(tables)
    ), slice AS (
        SELECT DISTINCT s.slice, s.node FROM shard AS s WHERE s.node IS NOT NULL
        UNION ALL
        SELECT '', retention._node_with(min(s.shard_id)) FROM shard AS s HAVING count(s.node) = 0
    )
    SELECT l.node, array_agg(s.name ORDER BY array_position(tables, s.rel)),
        array_agg(retention._shard_rel(s.shard_id) ORDER BY array_position(tables, s.rel))
    FROM slice AS l JOIN shard AS s ON s.node IS NULL OR s.slice = l.slice GROUP BY l.slice, l.node ORDER BY l.slice
$$;

-- On a worker: a statement's rows from each slice in the request, or the error that it met.
CREATE OR REPLACE FUNCTION retention._read_shards(request jsonb, held retention._ids[], rels oid[], tids tid[])
RETURNS jsonb
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    slice record;
    found_rows jsonb[];
    answers jsonb[] := '{}';
    constraint_named text;
BEGIN
    PERFORM set_config(s.key, s.value, true) FROM jsonb_each_text(request -> 'settings') AS s;
    PERFORM retention._admit_author(request #>> '{context,role}');
    SET LOCAL transaction_read_only = on;
    FOR slice IN
        SELECT s.names, s.rels, s.names::regclass[]::oid[] AS oids
        FROM jsonb_to_recordset(request -> 'slices') AS s (names text[], rels oid[])
    LOOP
        EXECUTE format(
            'SELECT array_agg(to_jsonb(r)) FROM retention._as_author(NULL::%s, $1, $2, $3, $4, $5, $6, $7) AS r',
            (request ->> 'shape')::regtype)
        INTO found_rows
        USING request -> 'context', format(request ->> 'template', VARIADIC slice.names || slice.oids::text[]),
            (request -> 'returns_rows')::boolean, nullif(request -> 'inputs', 'null'), held,
            retention._exchanged(rels, slice.rels, slice.oids), tids;
        answers := answers || ARRAY(
            SELECT retention._with_rels_exchanged(r.found, slice.oids, slice.rels) FROM unnest(found_rows) AS r (found));
    END LOOP;
    RETURN jsonb_build_object('code', NULL, 'rows', answers);
EXCEPTION WHEN OTHERS OR assert_failure THEN
    GET STACKED DIAGNOSTICS constraint_named = CONSTRAINT_NAME;
    RETURN jsonb_build_object('code', SQLSTATE, 'message', SQLERRM, 'constraint', constraint_named);
END
$$;

-- For shards on the coordinator. Another connection would not see the runner that a declaration has just made.
CREATE OR REPLACE FUNCTION retention._read_own_shards(request jsonb, held retention._ids[], rels oid[], tids tid[])
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    answer jsonb;
BEGIN
    answer := retention._read_shards(request, held, rels, tids);
    -- Rolling back releases the locks that the read took, and undoes its settings.
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN answer;
END
$$;

-- Puts each of `new` in the place of the same element of `old`. Any other OID becomes 0, which no table has.
CREATE OR REPLACE FUNCTION retention._exchanged(rels oid[], old oid[], new oid[])
RETURNS oid[]
LANGUAGE sql IMMUTABLE STRICT
AS $$
    SELECT ARRAY(SELECT coalesce(new[array_position(old, r.rel)], 0) FROM unnest(rels) AS r (rel))
$$;

CREATE OR REPLACE FUNCTION retention._with_rels_exchanged(found jsonb, old oid[], new oid[])
RETURNS jsonb
LANGUAGE sql IMMUTABLE
AS $$
    SELECT CASE
        WHEN jsonb_typeof(found -> 'rels') = 'array' THEN found || jsonb_build_object('rels',
            retention._exchanged(ARRAY(SELECT jsonb_array_elements_text(found -> 'rels')::oid), old, new))
        WHEN found ->> 'rel' IS NOT NULL
            THEN found || jsonb_build_object('rel', new[array_position(old, (found ->> 'rel')::oid)])
        ELSE found END
$$;

-- Whether this transaction has changed or made one of these tables. No other connection could then read its shards.
-- With `or_indexing`, a new index counts too, which keeps others only from writing.
CREATE OR REPLACE FUNCTION retention._is_migrating(tables oid[], or_indexing boolean DEFAULT false)
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT EXISTS (
        SELECT FROM pg_locks AS l
        WHERE l.pid = pg_backend_pid() AND l.relation = ANY (tables)
            AND (l.mode IN ('AccessExclusiveLock', 'ExclusiveLock') OR (or_indexing AND l.mode = 'ShareLock')))
$$;

-- As _as_author, for a statement on `tables`.
CREATE OR REPLACE FUNCTION retention._on_shards(
    shape anyelement, tables oid[], context jsonb, statement text, returns_rows boolean,
    inputs jsonb, held retention._ids[], rels oid[], tids tid[]
)
RETURNS SETOF anyelement
LANGUAGE plpgsql
AS $$
DECLARE
    is_explain constant boolean := starts_with(statement, 'EXPLAIN');
    -- A question about given rows is not put to the shards that have none of them.
    is_about_given constant boolean := rels IS NOT NULL
        AND pg_typeof(shape) = ANY ('{boolean, jsonb, retention._kept_rows, retention._marked}'::regtype[]);
    template constant jsonb := retention._ask('citus.template', jsonb_build_object('statement', statement, 'tables', ARRAY(
        SELECT jsonb_build_object('name', t.rel::regclass::text, 'oid', t.rel::bigint) FROM unnest(tables) AS t (rel))));
    request constant jsonb := jsonb_build_object(
        'template', template -> 'text', 'shape', pg_typeof(shape)::text, 'returns_rows', returns_rows,
        -- The coordinator's transaction ids mean nothing on a worker.
        'inputs', CASE jsonb_typeof(inputs) WHEN 'object' THEN inputs - 'horizon' ELSE inputs END, 'context', context,
        'settings', (SELECT jsonb_object_agg(s, current_setting(s)) FROM unnest('{lock_timeout, statement_timeout,
            work_mem, enable_sort, enable_incremental_sort, max_parallel_workers_per_gather}'::text[]) AS s));
    answer jsonb;
    found_rows jsonb[] := '{}';
BEGIN
    IF is_explain AND NOT returns_rows AND retention._is_migrating(tables) THEN
        RETURN; -- Each batch is checked again.
    ELSIF NOT is_explain AND (template -> 'writes')::boolean THEN
        PERFORM retention._refuse_on_shards(tables, 'a change outside a purge or an erasure', 'See retention.purge().');
    ELSIF NOT is_explain AND (template -> 'locks_rows')::boolean THEN
        -- Only the count of a partition locks its rows' owners. Here no lock would last, so batches delete the rows.
        PERFORM retention._abort_batch('@pinned@');
    END IF;
    FOR answer IN
        WITH asked AS MATERIALIZED (
            SELECT s.node, request || jsonb_build_object('slices', jsonb_agg(s)) AS question FROM (
                SELECT * FROM retention._slices(tables) AS l WHERE NOT is_about_given OR l.rels && _on_shards.rels
                LIMIT CASE WHEN is_explain THEN 1 END) AS s
            GROUP BY s.node
        )
        SELECT retention._ask_nodes(array_agg(a.node),
            array_agg(format('SELECT retention._read_shards(%L, %L, %L, %L)', a.question, held, rels, tids)))
        FROM asked AS a WHERE a.node <> 0
        UNION ALL
        SELECT retention._read_own_shards(a.question, held, rels, tids) FROM asked AS a WHERE a.node = 0
    LOOP
        IF answer ->> 'code' IS NOT NULL THEN
            RAISE USING ERRCODE = answer ->> 'code', MESSAGE = answer ->> 'message', CONSTRAINT = answer ->> 'constraint';
        END IF;
        found_rows := found_rows || ARRAY(SELECT jsonb_array_elements(answer -> 'rows'));
    END LOOP;
    RETURN QUERY SELECT * FROM retention._as_shape(shape, CASE WHEN is_explain THEN found_rows
        ELSE ARRAY(SELECT retention._combined(pg_typeof(shape), statement, found_rows, inputs)) END);
END
$$;
