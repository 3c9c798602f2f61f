-- A partition policy's share of a run: one DROP, or one batch of deletes, to a transaction. The order of the
-- tasks, and what follows when one fails, are in the planner's drop_queue.py.

CREATE OR REPLACE FUNCTION retention._partition_queue(policy retention._policy, params jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._assert_unit_fits(policy, params);
    PERFORM retention._drop_abandoned_copies();
    -- One statement, so that the bounds and the attachments are from one snapshot.
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'task', t.task, 'oid', t.oid::bigint, 'attachment', i.xmin, 'is_default', t.task <> 'drop')
        FROM ROWS FROM (jsonb_to_recordset(retention._ask('partitions.due_partitions', jsonb_build_object(
            'table', retention._required_layout(policy), 'now', retention._microseconds(now()),
            'cutoff', retention._microseconds(retention._cutoff(policy.name, params))))) AS (task text, oid oid))
            WITH ORDINALITY AS t (task, oid, place)
        JOIN pg_inherits AS i ON i.inhrelid = t.oid AND NOT i.inhdetachpending
        WHERE CASE t.task
            WHEN 'drop' THEN true WHEN 'rewrite' THEN retention._is_large(t.oid) ELSE retention._total_blocks(t.oid) > 0
        END
        ORDER BY t.place));
END
$$;

-- The first of these tasks, and as many drops from the same parent as are counted and dropped in a moment. Each gets
-- its "blocks".
CREATE OR REPLACE FUNCTION retention._next_drops(queue jsonb, most_tables integer)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    tasks jsonb := '[]'::jsonb;
    parent constant oid := retention._parent_of((queue -> 0 ->> 'oid')::oid);
    task jsonb;
    partitions oid[];
    blocks bigint := 0;
    tables integer := 0;
BEGIN
    FOR n IN 0..jsonb_array_length(queue) - 1 LOOP
        task := queue -> n;
        tables := tables + cardinality(retention._partition_tree((task ->> 'oid')::oid));
        EXIT WHEN n > 0 AND (task ->> 'task' <> 'drop' OR tables > most_tables
            OR retention._parent_of((task ->> 'oid')::oid) <> parent);
        task['blocks'] := to_jsonb(retention._total_blocks((task ->> 'oid')::oid));
        blocks := blocks + (task -> 'blocks')::bigint;
        EXIT WHEN n > 0 AND blocks > retention._blocks_per_tally();
        tasks := tasks || task;
        partitions := partitions || (task ->> 'oid')::oid;
    END LOOP;
    -- Where a key refers to them, each is checked while the parent is locked.
    IF cardinality(partitions) > 1 AND retention._is_referenced(partitions, retention._lineage(partitions)) THEN
        RETURN jsonb_build_array(tasks -> 0);
    END IF;
    RETURN tasks;
END
$$;

-- An emptied partition may still be needed, and is then not worth a lock.
CREATE OR REPLACE FUNCTION retention._stays_after_emptying(policy retention._policy, partition oid)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    dependant constant text := retention._partition_dependant(partition);
BEGIN
    IF dependant IS NOT NULL THEN
        RAISE WARNING '%: partition % is not dropped, because %', policy.name,
            retention._partition_name(partition), dependant;
    END IF;
    RETURN dependant IS NOT NULL OR retention._has_rows(policy, partition);
END
$$;

CREATE OR REPLACE FUNCTION retention._after_drop(
    turn retention._turn, result text, tried integer DEFAULT 1, affected bigint DEFAULT 0, successor oid DEFAULT null
)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN retention._as_turn(retention._ask('purge.after_drop', jsonb_build_object(
        'cursor', turn.cursor, 'result', result, 'tried', tried, 'affected', affected,
        'name', CASE WHEN result <> 'gone' THEN retention._partition_name(turn.partition) END,
        'successor', (
            SELECT jsonb_build_object('oid', i.inhrelid::bigint, 'attachment', i.xmin)
            FROM pg_inherits AS i WHERE i.inhrelid = successor))));
END
$$;

CREATE OR REPLACE FUNCTION retention._pinned(partition oid)
RETURNS text
LANGUAGE sql
AS $$ SELECT CASE WHEN retention._is_large(partition) THEN 'pinned_large' ELSE 'pinned' END $$;

-- What an error means for a task, as a result for the planner's after_drop. NULL if the policy has to fail.
CREATE OR REPLACE FUNCTION retention._partition_setback(
    policy retention._policy, task text, partition oid, code text, message text
)
RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    IF code IN ('55P03', '40P01') THEN
        RETURN 'locked';
    ELSIF code IN ('@raced@', '@gave_way@', '40001') THEN
        RETURN 'raced';
    ELSIF task IN ('drop', 'drop_emptied') THEN
        RETURN CASE
            -- It found a new row, dependant or name.
            WHEN code IN ('23503', '2BP01', '42P01') THEN 'raced'
            -- Batches of deletes can go round a row that cannot be judged.
            WHEN code = '@pinned@' OR (task = 'drop' AND retention._may_be_one_row(code, message))
                THEN retention._pinned(partition) END;
    ELSIF code = '72000' THEN
        RETURN CASE WHEN EXISTS (SELECT FROM pg_stat_replication WHERE backend_xmin IS NOT NULL
            UNION ALL SELECT FROM pg_replication_slots WHERE active AND xmin IS NOT NULL)
            AND NOT retention._has_long_snapshot() THEN 'standby_behind' ELSE 'old_snapshot' END;
    ELSIF code <> '@pinned@' THEN
        -- Only disk space is at stake, since batches of deletes remove the same rows.
        RAISE NOTICE '%: partition % was not shrunk: %', policy.name, retention._partition_name(partition), message;
    END IF;
    RETURN 'pinned';
END
$$;

-- Any task but `delete`.
CREATE OR REPLACE FUNCTION retention._try_task(run retention._run, policy retention._policy, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    most_tables constant integer := 20;
    moment constant timestamptz := clock_timestamp();
    tasks jsonb;
    planned jsonb;
    copy oid;
    result text;
BEGIN
    IF turn.next_step IN ('shrink', 'swap') AND retention._has_archive(policy) THEN
        -- Only batches of deletes give an archive the rows that go.
        PERFORM retention._drop_copy(c.copy) FROM retention._copies() AS c WHERE c.partition = turn.partition;
        RETURN retention._after_drop(turn, 'pinned');
    ELSIF turn.next_step = 'shrink' THEN
        PERFORM retention._copy_staying_rows(run, policy, turn.partition);
        RETURN retention._after_drop(turn, 'copied');
    ELSIF turn.next_step = 'swap' THEN
        copy := (SELECT c.copy FROM retention._copies() AS c WHERE c.partition = turn.partition);
        RETURN retention._after_drop(turn, 'swapped', 1, retention._swap_in_copy(run, policy, turn, copy), copy);
    ELSIF turn.next_step = 'rewrite' THEN
        PERFORM retention._rewrite_partition(run, policy, turn.partition);
        RETURN retention._after_drop(turn, 'rewritten');
    ELSIF turn.next_step = 'drop_emptied' AND retention._stays_after_emptying(policy, turn.partition) THEN
        RETURN retention._after_drop(turn, retention._pinned(turn.partition));
    END IF;
    tasks := retention._next_drops(turn.drops, most_tables);
    planned := retention._plan_drop(run, policy, tasks);
    RETURN retention._after_drop(turn, 'gone', jsonb_array_length(tasks),
        retention._drop_partitions(run, policy, planned, moment));
EXCEPTION WHEN OTHERS THEN
    IF SQLSTATE = '@pinned@' AND planned IS NOT NULL THEN
        -- The ids that were gathered are rolled back too, and every pinned partition would gather them anew.
        PERFORM retention._held_ids_of(run, planned #> '{batches,0,held}');
    END IF;
    result := CASE WHEN jsonb_array_length(tasks) > 1 THEN 'failed'
        ELSE retention._partition_setback(policy, turn.next_step, turn.partition, SQLSTATE, SQLERRM) END;
    IF result IS NULL THEN
        RAISE;
    END IF;
    turn := retention._after_drop(turn, result, coalesce(jsonb_array_length(tasks), 1));
    PERFORM retention._drop_copy(copy) WHERE copy IS NOT NULL AND turn.next_step IS DISTINCT FROM 'swap';
    RETURN turn;
END
$$;

CREATE OR REPLACE FUNCTION retention._delete_around(run retention._run, policy retention._policy, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    walked constant oid := turn.partition;
    affected bigint;
BEGIN
    -- Once it is locked it cannot leave the parent, whose holds would then no longer be seen.
    PERFORM retention._command(retention._partition_context(policy),
        format('LOCK TABLE %s IN ROW EXCLUSIVE MODE', retention._partition_name(turn.partition)));
    IF NOT retention._is_attached(policy, turn.partition, turn.attachment) THEN
        RETURN retention._after_drop(turn, 'gone');
    END IF;
    turn := retention._row_step(run, policy, turn, walked);
    -- A small partition that still has rows is not worth another transaction. A shard shows its rows until the commit.
    IF turn.next_step = 'drop_emptied' AND turn.partition = walked AND turn.wait_seconds = 0 AND NOT turn.timed_out
        AND NOT retention._is_large(walked) AND NOT retention._is_sharded(walked)
        AND retention._stays_after_emptying(policy, walked) THEN
        affected := turn.affected;
        turn := retention._after_drop(turn, 'pinned');
        turn.affected := affected;
    END IF;
    RETURN turn;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
    RETURN retention._after_setback(turn.cursor, 'table_busy');
END
$$;

CREATE OR REPLACE FUNCTION retention._partition_step(run retention._run, policy retention._policy, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    began constant timestamptz := clock_timestamp();
    tried retention._turn;
BEGIN
    PERFORM retention._prepare_archive(policy);
    IF turn.next_step = 'list_partitions' THEN
        turn := retention._as_turn(retention._ask('purge.with_queue', jsonb_build_object(
            'cursor', turn.cursor, 'tasks', retention._partition_queue(policy, run.terms))));
    ELSE
        PERFORM retention._assert_rotatable(policy);
    END IF;
    WHILE turn.partition IS NOT NULL LOOP
        IF NOT retention._is_attached(policy, turn.partition, turn.attachment) THEN
            PERFORM retention._drop_copy(c.copy) FROM retention._copies() AS c WHERE c.partition = turn.partition;
            RETURN retention._after_drop(turn, 'gone');
        ELSIF turn.next_step NOT IN ('drop', 'shrink', 'swap', 'drop_emptied', 'rewrite') THEN
            RETURN retention._delete_around(run, policy, turn);
        END IF;
        tried := turn;
        turn := retention._try_task(run, policy, turn);
        -- A drop that was taken back has left no lock on the application's tables, so the next can follow at once.
        EXIT WHEN (tried.next_step = 'drop' AND turn.next_step = 'drop' AND turn.wait_seconds = 0
            AND clock_timestamp() - began < retention._partition_lock_wait()
            AND retention._is_attached(policy, tried.partition, tried.attachment)) IS NOT TRUE;
    END LOOP;
    RETURN turn;
END
$$;
