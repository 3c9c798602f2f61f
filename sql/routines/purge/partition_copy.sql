-- The first half of a shrink: copying the rows that stay, and making the copy ready. Nothing here removes a row, or
-- takes a lock that a reader or a writer waits for.
--
-- A snapshot that is older than the copy would find it empty. So the copy is frozen, which makes its rows visible to
-- every snapshot, even on a standby. PostgreSQL freezes them only once it knows of no older one.

-- A smaller table is not worth a lock.
CREATE OR REPLACE FUNCTION retention._is_large(partition oid)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    -- What a Citus table has on the coordinator is left from before it was distributed.
    RETURN (
        SELECT (sum(pg_table_size(t.rel)) >= 512 * 1024) IS TRUE AND NOT retention._is_sharded(partition)
        FROM unnest(retention._partition_tree(partition)) AS t (rel));
END
$$;

-- Whether the rows that a sample measures are under `most_bytes`, and need less than a third of the table's space.
CREATE OR REPLACE FUNCTION retention._are_few(run retention._run, statements jsonb, partition oid, most_bytes bigint)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    blocks_read constant integer := 100;
    share constant float8 := blocks_read::float8 / greatest(retention._total_blocks(partition), blocks_read);
    fillfactor constant integer := coalesce((
        SELECT o.option_value::numeric FROM pg_class AS c, pg_options_to_table(c.reloptions) AS o
        WHERE c.oid = partition AND o.option_name = 'fillfactor'), 100);
    bytes constant float8 := retention._query(NULL::bigint, statements -> 'context', statements ->> 'sample',
        jsonb_build_object('percent', 100 * share), retention._held_ids_of(run, statements -> 'held')) / share;
BEGIN
    RETURN bytes < least(most_bytes, pg_table_size(partition) * fillfactor / 300);
END
$$;

-- A copy of this size is made in seconds, and strains no disk and no replica.
CREATE OR REPLACE FUNCTION retention._small_copy_bytes()
RETURNS bigint
LANGUAGE sql IMMUTABLE
AS $$ SELECT 256::bigint * 1024 * 1024 $$;

-- How many bytes of rows may be copied. Freezing writes them a second time.
CREATE OR REPLACE FUNCTION retention._room_for_copy(run retention._run, relation oid)
RETURNS bigint
LANGUAGE sql
AS $$
    SELECT greatest(retention._small_copy_bytes(), (
        SELECT least(
            -- The disk may be nearly full, and SQL cannot ask.
            pg_table_size(relation) / 8,
            -- A run that ended before the swap would have copied in vain. A slow server shrinks 10 MB a second.
            extract(epoch FROM run.deadline - clock_timestamp())::bigint * 10 * 1024 * 1024,
            -- No throttle can wait inside a statement.
            (SELECT pg_size_bytes(retention._setting('max_replica_lag')) FROM pg_stat_replication LIMIT 1),
            CASE WHEN current_setting('archive_mode') <> 'off'
                THEN pg_size_bytes(retention._setting('max_archive_lag')) END)
        WHERE NOT EXISTS (
            SELECT FROM retention._shrink AS s
            WHERE s.partition = relation AND s.tried_at > clock_timestamp() - retention._shrink_rest_period())))
$$;

-- Whether a transaction has kept its snapshot for so long that waiting for it is no use.
CREATE OR REPLACE FUNCTION retention._has_long_snapshot()
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT EXISTS (
        SELECT FROM pg_stat_activity AS a
        WHERE a.datname = current_database() AND a.pid <> pg_backend_pid() AND a.backend_type <> 'autovacuum worker'
            AND coalesce(a.backend_xmin, a.backend_xid) IS NOT NULL
            AND a.xact_start < clock_timestamp() - interval '5 seconds')
$$;

-- Whether any snapshot may be from before the commit of the transaction that is this old.
CREATE OR REPLACE FUNCTION retention._has_snapshot_before(transaction_age integer)
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT EXISTS (
        SELECT FROM (
            SELECT unnest(ARRAY[a.backend_xmin, a.backend_xid]) FROM pg_stat_activity AS a
            -- An autovacuum worker has no user, and holds nothing back.
            WHERE (a.datname IS NULL OR a.datname = current_database()) AND a.usesysid IS NOT NULL
            UNION ALL SELECT s.xmin FROM pg_replication_slots AS s
            UNION ALL SELECT p.transaction FROM pg_prepared_xacts AS p) AS horizon (xid)
        WHERE age(horizon.xid) >= transaction_age)
$$;

CREATE OR REPLACE FUNCTION retention._shrink_statements(facts jsonb, original jsonb, copy_name text)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT retention._ask('shrink.shrink_statements', jsonb_build_object(
            'facts', facts, 'copy', format('%I.%I', original #>> '{table,schema}', copy_name),
            'stored', original #> '{table,stored_columns}'))
        || retention._ask('shrink.swap_statements',
            jsonb_build_object('original', original, 'copy_name', copy_name))
$$;

-- It tells the later steps whether the partition's definition is still the one that was copied.
CREATE OR REPLACE FUNCTION retention._copy_label(original jsonb)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('Rows that stay while pg_retention shrinks %s (definition %s).', original #>> '{table,name}',
        left(encode(sha256(retention._bytes(original::text)), 'hex'), 32))
$$;

-- The partition's definition, or an error if it has changed since the copy was made.
CREATE OR REPLACE FUNCTION retention._original_of(copy oid, partition oid, author name)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    original constant jsonb := retention._original(partition, author);
BEGIN
    PERFORM retention._abort_batch('@pinned@')
    WHERE obj_description(copy, 'pg_class') IS DISTINCT FROM retention._copy_label(original);
    RETURN original;
END
$$;

CREATE OR REPLACE FUNCTION retention._fill_copy(
    run retention._run, partition oid, copy regclass, statements jsonb, most_bytes bigint
)
RETURNS void
LANGUAGE plpgsql
SET work_mem = '32MB'
-- Few rows stay. PostgreSQL guesses that half do, and would spare workers the cost of handing those over.
SET parallel_tuple_cost = 0
AS $$
DECLARE
    moment constant timestamptz := clock_timestamp();
    last_block constant bigint := retention._total_blocks(partition);
    held constant retention._ids[] := retention._held_ids_of(run, statements -> 'held');
    first_block bigint := 0;
    span bigint := 8 * retention._blocks_per_tally();
    began timestamptz;
    places tid[];
BEGIN
    WHILE first_block < last_block LOOP
        PERFORM retention._give_way(to_holds => retention._has_run_long(moment));
        began := clock_timestamp();
        -- Only a statement that writes nothing can have parallel workers.
        SELECT * INTO places FROM retention._execute(NULL::tid[], statements -> 'context', statements ->> 'find',
            retention._block_range(first_block, span, last_block), held);
        PERFORM retention._execute(NULL::text, statements -> 'context', statements ->> 'copy', tids => places,
            returns_rows => false)
        WHERE places IS NOT NULL;
        PERFORM retention._abort_batch('@pinned@') WHERE pg_table_size(copy) > 2 * most_bytes;
        first_block := first_block + span;
        span := retention._next_span(span, began, cardinality(places));
    END LOOP;
END
$$;

-- Fails as "pinned" where a copy cannot pay, or cannot take the partition's place.
CREATE OR REPLACE FUNCTION retention._copy_staying_rows(run retention._run, policy retention._policy, relation oid)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    context constant jsonb := retention._partition_context(policy);
    name constant text := retention._copy_name(run, relation);
    most_bytes bigint;
    original jsonb;
    statements jsonb;
    made regclass;
BEGIN
    PERFORM retention._command(context,
        format('LOCK TABLE %s IN ACCESS SHARE MODE', retention._partition_name(relation)));
    PERFORM retention._drop_copy(c.copy) FROM retention._copies() AS c WHERE c.partition = relation;
    PERFORM retention._abort_batch('@pinned@')
    WHERE NOT retention._is_large(relation) OR retention._has_long_snapshot()
        OR NOT retention._can_be_replaced(relation)
        OR EXISTS (SELECT FROM retention._copies() AS c WHERE c.partition = relation);
    most_bytes := retention._room_for_copy(run, relation);
    original := retention._original(relation, policy.author);
    statements := retention._shrink_statements(retention._facts(policy, run.terms, relation), original, name);
    IF NOT (statements -> 'can_swap')::boolean OR NOT retention._are_few(run, statements, relation, most_bytes) THEN
        PERFORM retention._abort_batch('@pinned@');
    END IF;
    PERFORM retention._command(context, statements ->> 'create');
    made := format('%I.%I', original #>> '{table,schema}', name);
    PERFORM retention._fill_copy(run, relation, made, statements, most_bytes);
    EXECUTE format('COMMENT ON TABLE %s IS %L', made, retention._copy_label(original));
    PERFORM retention._seal_copy(made, true);
    DELETE FROM retention._shrink AS s WHERE s.partition = relation;
    INSERT INTO retention._shrink (partition, run_id, copy, copy_name) VALUES (relation, run.run_id, made, name);
END
$$;

-- Building it ends with this constraint.
CREATE OR REPLACE FUNCTION retention._is_built(copy oid)
RETURNS boolean
LANGUAGE sql STABLE
AS $$ SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = copy AND conname = '#bounds') $$;

-- CLUSTER freezes every row that it can, and records from which transaction on it could not.
CREATE OR REPLACE FUNCTION retention._freeze_copy(context jsonb, statements jsonb, copy regclass)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    -- Each try writes all of the copy.
    IF pg_table_size(copy) > retention._small_copy_bytes() / 16
        AND retention._has_snapshot_before((SELECT age(s.xmin) FROM retention._shrink AS s WHERE s.copy = $3)) THEN
        RETURN false;
    END IF;
    PERFORM retention._execute(NULL::text, context, statements ->> 'freeze', returns_rows => false);
    RETURN retention._query(NULL::boolean, context, format(
        'SELECT NOT EXISTS (SELECT FROM %s WHERE pg_catalog.age(xmin) <= pg_catalog.age(%L::pg_catalog.xid))',
        copy, (SELECT c.relfrozenxid FROM pg_class AS c WHERE c.oid = $3)));
END
$$;

-- The definitions that a copy takes over were printed under this search_path.
CREATE OR REPLACE FUNCTION retention._copy_context(policy retention._policy)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$ SELECT jsonb_build_object('role', policy.author, 'search_path', 'pg_catalog, pg_temp') $$;

CREATE OR REPLACE FUNCTION retention._build_copy(policy retention._policy, partition oid, copy oid, name text)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
SET default_tablespace = ''
AS $$
DECLARE
    context constant jsonb := retention._copy_context(policy);
    statements jsonb;
BEGIN
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    -- The lock that reading the definition takes is let go, so that no migration waits for the build.
    BEGIN
        statements := retention._ask('shrink.swap_statements', jsonb_build_object(
            'original', retention._original_of(copy, partition, policy.author), 'copy_name', name));
        RAISE SQLSTATE '@rolled_back@';
    EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
        PERFORM retention._seal_copy(copy, false);
    END;
    IF retention._freeze_copy(context, statements, copy) IS NOT TRUE THEN
        RAISE SQLSTATE '72000'; -- snapshot_too_old
    END IF;
    PERFORM retention._execute(NULL::text, context, statements ->> 'build', returns_rows => false);
    PERFORM retention._seal_copy(copy, true);
EXCEPTION WHEN OTHERS THEN
    -- The swap finds a copy that is not built yet, and tries again, or finds none, and gives up.
    IF retention._partition_setback(policy, 'swap', partition, SQLSTATE, SQLERRM) = 'pinned' THEN
        PERFORM retention._drop_copy(copy);
    END IF;
END
$$;

-- A step calls this before it passes the hold gate, so that no hold waits while a copy is frozen and indexed.
CREATE OR REPLACE FUNCTION retention._build_copies(stage retention._stage)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._shrink AS s WHERE s.copy IS NOT NULL) THEN
        RETURN;
    END IF;
    PERFORM retention._drop_abandoned_copies();
    PERFORM retention._build_copy(p, c.partition, c.copy, c.name)
    FROM retention._copies() AS c, retention._policy AS p
    WHERE p.name = stage.policy AND p.type = 'partition' AND NOT retention._is_built(c.copy)
        AND to_regclass(p.target) IN (SELECT pg_partition_ancestors(c.partition));
END
$$;
