-- Shrinking a partition to the rows that stay: one transaction copies them, and a later one puts the copy in the
-- partition's place. The caller has passed the hold gate, and rolls back on any error.
--
-- A snapshot that is older than the copy would find it empty. So the copy is frozen first, which makes its rows
-- visible to every snapshot, even on a standby. PostgreSQL freezes them only once it knows of no older one.

-- A smaller table is not worth a lock.
CREATE OR REPLACE FUNCTION retention._is_large(partition oid)
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT (sum(pg_table_size(t.rel)) >= 512 * 1024) IS TRUE
    FROM unnest(retention._partition_tree(partition)) AS t (rel)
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

CREATE OR REPLACE FUNCTION retention._shrink_statements(facts jsonb, original jsonb, copy_name text)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT retention._ask('partitions.shrink_statements', jsonb_build_object(
            'facts', facts, 'copy', format('%I.%I', original #>> '{table,schema}', copy_name),
            'stored', original #> '{table,stored_columns}'))
        || retention._ask('partitions.swap_statements',
            jsonb_build_object('original', original, 'copy_name', copy_name))
$$;

-- Copies the rows that stay, with no lock that a writer waits for. Returns `copied`, or `pinned` if it cannot pay.
CREATE OR REPLACE FUNCTION retention._copy_staying_rows(run retention._run, policy retention._policy, partition oid)
RETURNS text
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    -- A new hold waits while the copy is frozen, and while each index is built.
    most_bytes constant bigint := 256 * 1024 * 1024;
    span constant bigint := 8192;
    moment constant timestamptz := clock_timestamp();
    context constant jsonb := retention._partition_context(policy);
    copy_name constant text := retention._copy_name(run, partition);
    original jsonb;
    statements jsonb;
    copy regclass;
BEGIN
    PERFORM retention._command(context,
        format('LOCK TABLE %s IN ACCESS SHARE MODE', retention._partition_name(partition)));
    IF NOT retention._is_large(partition) OR retention._has_long_snapshot()
        OR NOT retention._can_be_replaced(partition) THEN
        RETURN 'pinned';
    END IF;
    original := retention._original(partition, policy.author);
    statements := retention._shrink_statements(retention._facts(policy, run.terms, partition), original, copy_name);
    IF NOT (statements -> 'can_swap')::boolean
        OR NOT retention._are_few(run, statements, partition, most_bytes) THEN
        RETURN 'pinned';
    END IF;
    PERFORM retention._command(context, statements ->> 'create');
    copy := format('%I.%I', original #>> '{table,schema}', copy_name);
    FOR n IN 0..retention._total_blocks(partition) / span LOOP
        PERFORM retention._give_way(to_holds => retention._has_run_long(moment));
        PERFORM retention._execute(NULL::text, statements -> 'context', statements ->> 'copy',
            jsonb_build_object('from', format('(%s,0)', n * span), 'to', format('(%s,0)', (n + 1) * span)),
            retention._held_ids_of(run, statements -> 'held'), returns_rows => false);
        PERFORM retention._abort_batch('@pinned@') WHERE pg_table_size(copy) > 2 * most_bytes;
    END LOOP;
    PERFORM retention._command(context, statements ->> 'index_places');
    EXECUTE format('COMMENT ON TABLE %1$s IS %2$L; ALTER EXTENSION pg_retention ADD TABLE %1$s',
        copy, retention._copy_label(original));
    RETURN 'copied';
END
$$;

CREATE OR REPLACE FUNCTION retention._has_run_long(began timestamptz)
RETURNS boolean
LANGUAGE sql
AS $$ SELECT clock_timestamp() - began > retention._setting('batch_target')::interval $$;

-- It tells the swap whether the partition's definition is still the one that was copied.
CREATE OR REPLACE FUNCTION retention._copy_label(original jsonb)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('Rows that stay while pg_retention shrinks %s (definition %s).', original #>> '{table,name}',
        left(encode(sha256(retention._bytes(original::text)), 'hex'), 32))
$$;

-- CLUSTER freezes every row that it can, and records from which transaction on it could not.
CREATE OR REPLACE FUNCTION retention._freeze_copy(context jsonb, statements jsonb, copy regclass)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._execute(NULL::text, context, statements ->> 'freeze', returns_rows => false);
    RETURN retention._query(NULL::boolean, context, format(
        'SELECT NOT EXISTS (SELECT FROM %s WHERE pg_catalog.age(xmin) <= pg_catalog.age(%L::pg_catalog.xid))',
        copy, (SELECT c.relfrozenxid FROM pg_class AS c WHERE c.oid = copy)));
END
$$;

-- Audits the rows that were not copied, and returns the entries for the log. Fails if any of them must stay.
CREATE OR REPLACE FUNCTION retention._audit_rest(
    run retention._run, policy retention._policy, partition oid, tally jsonb, moment timestamptz
)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    entries jsonb;
BEGIN
    entries := retention._audit_partition(
        run, policy, retention._partition_name(partition), tally, retention._partition_blocks(partition), moment);
    IF retention._rows_in(entries) = 0 THEN
        -- Only free space goes, which is nothing to record.
        RAISE no_data_found;
    END IF;
    RETURN entries;
EXCEPTION WHEN no_data_found THEN
    -- A subject's function could raise the same, before there are entries.
    IF entries IS NULL THEN
        RAISE;
    END IF;
    RETURN NULL;
END
$$;

-- Puts the copy in the partition's place, and returns how many rows went.
CREATE OR REPLACE FUNCTION retention._swap_in_copy(
    run retention._run, policy retention._policy, turn retention._turn, copy regclass
)
RETURNS bigint
LANGUAGE plpgsql
SET lock_timeout = 0
SET default_tablespace = ''
AS $$
DECLARE
    moment constant timestamptz := clock_timestamp();
    -- The definitions were printed under this search_path.
    context constant jsonb := jsonb_build_object('role', policy.author, 'search_path', 'pg_catalog, pg_temp');
    original jsonb;
    facts jsonb;
    statements jsonb;
    statement text;
    entries jsonb;
BEGIN
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    original := retention._original(turn.partition, policy.author);
    PERFORM retention._abort_batch('@pinned@')
    WHERE obj_description(copy, 'pg_class') IS DISTINCT FROM retention._copy_label(original);
    facts := retention._facts(policy, run.terms, turn.partition);
    statements := retention._shrink_statements(facts, original, (SELECT relname FROM pg_class WHERE oid = copy));
    PERFORM retention._abort_batch('@pinned@') WHERE NOT (statements -> 'can_swap')::boolean;
    IF retention._freeze_copy(context, statements, copy) IS NOT TRUE THEN
        RAISE SQLSTATE '72000'; -- snapshot_too_old
    END IF;
    PERFORM retention._lock_parent(policy, turn.partition, only_probe => true);
    FOR statement IN SELECT jsonb_array_elements_text(statements -> 'build') LOOP
        PERFORM retention._give_way(to_holds => retention._has_run_long(moment));
        PERFORM retention._execute(NULL::text, context, statement, returns_rows => false);
    END LOOP;
    EXECUTE format('ALTER EXTENSION pg_retention DROP TABLE %s', copy);

    PERFORM retention._lock_partitions(policy, turn.drops, parent_first => false);
    PERFORM retention._abort_batch('@pinned@')
    WHERE (SELECT retention._query(NULL::boolean, context, statements ->> 'is_unchanged')) IS NOT TRUE;
    entries := retention._audit_rest(run, policy, turn.partition, statements -> 'rest', moment);
    PERFORM retention._abort_batch('@raced@') WHERE retention._facts(policy, run.terms, turn.partition) <> facts;
    PERFORM retention._execute(NULL::text, context, statements ->> 'dress', returns_rows => false);
    PERFORM retention._give_way(to_holds => false);

    PERFORM retention._lock_parent(policy, turn.partition, only_probe => false);
    PERFORM retention._command(context, format('LOCK TABLE %s', original #>> '{table,name}'));
    -- A new index, grant or publication needs no lock that we held before.
    PERFORM retention._abort_batch('@pinned@')
    WHERE retention._original(turn.partition, policy.author) <> original
        OR NOT retention._can_be_replaced(turn.partition);
    PERFORM retention._command(context, statements ->> 'swap');
    PERFORM retention._abort_batch('@raced@') FROM pg_class WHERE oid = turn.partition;
    PERFORM retention._run_deferred(statements -> 'context');
    PERFORM retention._write_log(retention._log_path(moment), entries) WHERE entries IS NOT NULL;
    RETURN coalesce(retention._rows_in(entries), 0);
END
$$;

-- Why a step of a shrink was taken back. Whatever else went wrong, deleting in batches may still work.
CREATE OR REPLACE FUNCTION retention._shrink_setback(policy retention._policy, partition oid, code text, message text)
RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    IF code IN ('55P03', '40P01', '@raced@', '@gave_way@', '40001') THEN
        RETURN 'raced';
    ELSIF code = '72000' THEN
        RETURN CASE WHEN EXISTS (SELECT FROM pg_stat_replication WHERE backend_xmin IS NOT NULL
            UNION ALL SELECT FROM pg_replication_slots WHERE active AND xmin IS NOT NULL)
            AND NOT retention._has_long_snapshot() THEN 'standby_behind' ELSE 'old_snapshot' END;
    ELSIF code <> '@pinned@' THEN
        RAISE NOTICE '%: partition % was not shrunk: %', policy.name, retention._partition_name(partition), message;
    END IF;
    RETURN 'pinned';
END
$$;

-- One of the tasks `shrink`, `swap` and `rewrite`.
CREATE OR REPLACE FUNCTION retention._try_shrink(run retention._run, policy retention._policy, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    copy constant oid := (SELECT max(c.copy) FROM retention._copies() AS c WHERE c.partition = turn.partition);
    result text := 'pinned';
    affected bigint := 0;
    successor jsonb;
BEGIN
    BEGIN
        IF turn.next_step = 'rewrite' THEN
            PERFORM retention._rewrite_partition(run, policy, turn.partition);
            result := 'done';
        ELSIF retention._has_archive(policy) THEN
            NULL; -- Only batches of deletes copy the rows that go.
        ELSIF turn.next_step = 'shrink' THEN
            result := retention._copy_staying_rows(run, policy, turn.partition);
        ELSIF copy IS NOT NULL THEN
            affected := retention._swap_in_copy(run, policy, turn, copy);
            SELECT jsonb_build_object('oid', copy::bigint, 'attachment', i.xmin), 'swapped'
            INTO STRICT successor, result FROM pg_inherits AS i WHERE i.inhrelid = copy;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        affected := 0;
        result := retention._shrink_setback(policy, turn.partition, SQLSTATE, SQLERRM);
    END;
    turn := retention._as_turn(retention._ask('partitions.after_shrink', jsonb_build_object(
        'cursor', turn.cursor, 'result', result, 'affected', affected, 'successor', successor)));
    PERFORM retention._drop_copy(copy)
    WHERE copy IS NOT NULL AND result <> 'swapped' AND turn.next_step IS DISTINCT FROM 'swap';
    RETURN turn;
END
$$;
