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
    turn retention._turn, result text, tried integer DEFAULT 1, affected bigint DEFAULT 0
)
RETURNS retention._turn
LANGUAGE sql
AS $$
    SELECT retention._as_turn(retention._ask('purge.after_drop', jsonb_build_object(
        'cursor', turn.cursor, 'result', result, 'tried', tried, 'affected', affected,
        'name', CASE WHEN result <> 'gone' THEN retention._partition_name(turn.partition) END)))
$$;

CREATE OR REPLACE FUNCTION retention._pinned(partition oid)
RETURNS text
LANGUAGE sql
AS $$ SELECT CASE WHEN retention._is_large(partition) THEN 'pinned_large' ELSE 'pinned' END $$;

CREATE OR REPLACE FUNCTION retention._try_drop(run retention._run, policy retention._policy, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    most_tables constant integer := 20;
    tasks jsonb := turn.drops;
    result text;
BEGIN
    IF turn.next_step = 'drop_emptied' AND retention._stays_after_emptying(policy, turn.partition) THEN
        RETURN retention._after_drop(turn, retention._pinned(turn.partition));
    END IF;
    tasks := retention._next_drops(turn.drops, most_tables);
    RETURN retention._after_drop(turn, 'gone', jsonb_array_length(tasks),
        retention._drop_partitions(run, policy, tasks));
EXCEPTION WHEN OTHERS THEN
    result := CASE
        WHEN jsonb_array_length(tasks) > 1 THEN 'failed'
        WHEN SQLSTATE IN ('55P03', '40P01') THEN 'locked'
        -- It lost a race, gave way, or found a new row, dependant or name.
        WHEN SQLSTATE IN ('@raced@', '@gave_way@', '40001', '23503', '2BP01', '42P01') THEN 'raced'
        -- Batches of deletes can go round a row that cannot be judged.
        WHEN SQLSTATE = '@pinned@' OR (turn.next_step = 'drop' AND retention._may_be_one_row(SQLSTATE, SQLERRM))
            THEN retention._pinned(turn.partition)
    END;
    IF result IS NULL THEN
        RAISE;
    END IF;
    RETURN retention._after_drop(turn, result, jsonb_array_length(tasks));
END
$$;

CREATE OR REPLACE FUNCTION retention._delete_around(run retention._run, policy retention._policy, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
BEGIN
    -- Once it is locked it cannot leave the parent, whose holds would then no longer be seen.
    PERFORM retention._command(retention._partition_context(policy),
        format('LOCK TABLE %s IN ROW EXCLUSIVE MODE', retention._partition_name(turn.partition)));
    IF NOT retention._is_attached(policy, turn.partition, turn.attachment) THEN
        RETURN retention._after_drop(turn, 'gone');
    END IF;
    RETURN retention._row_step(run, policy, turn, turn.partition);
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
    RETURN retention._after_setback(turn.cursor, 'table_busy');
END
$$;

CREATE OR REPLACE FUNCTION retention._partition_step(run retention._run, policy retention._policy, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._prepare_archive(policy);
    IF turn.next_step = 'list_partitions' THEN
        turn := retention._as_turn(retention._ask('purge.with_queue', jsonb_build_object(
            'cursor', turn.cursor, 'tasks', retention._partition_queue(policy, run.terms))));
    ELSE
        PERFORM retention._assert_rotatable(policy);
    END IF;
    IF turn.partition IS NULL THEN
        RETURN turn;
    ELSIF NOT retention._is_attached(policy, turn.partition, turn.attachment) THEN
        PERFORM retention._drop_copy(c.copy) FROM retention._copies() AS c WHERE c.partition = turn.partition;
        RETURN retention._after_drop(turn, 'gone');
    ELSIF turn.next_step IN ('shrink', 'swap', 'rewrite') THEN
        RETURN retention._try_shrink(run, policy, turn);
    ELSIF turn.next_step IN ('drop', 'drop_emptied') THEN
        RETURN retention._try_drop(run, policy, turn);
    END IF;
    RETURN retention._delete_around(run, policy, turn);
END
$$;
