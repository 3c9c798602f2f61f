-- A partition policy's share of a run: one DROP, or one batch of deletes, to a transaction.
--
-- progress.queue has a task for each expired partition. A `drop` of one that is not free turns into
-- a `delete` of its removable rows at the end of the queue, and that into a `drop_emptied`.

CREATE OR REPLACE FUNCTION retention._partition_queue(policy retention._policy, params jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._assert_unit_fits(policy, params);
    -- One statement, so that the bounds and the attachments are from one snapshot.
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'task', t.task, 'oid', t.partition::bigint, 'attachment', i.xmin, 'is_default', t.place IS NULL)
        FROM retention._ask('partitions.due_partitions', jsonb_build_object(
            'table', retention._required_layout(policy),
            'cutoff', retention._microseconds(retention._cutoff(policy.name, params)))) AS due
        CROSS JOIN LATERAL (
            SELECT 'drop', e.partition::oid, e.place
            FROM jsonb_array_elements_text(due -> 'expired') WITH ORDINALITY AS e (partition, place)
            UNION ALL
            SELECT 'delete', (due ->> 'default')::oid, NULL
            WHERE retention._partition_blocks((due ->> 'default')::oid) <> '{}') AS t (task, partition, place)
        JOIN pg_inherits AS i ON i.inhrelid = t.partition AND NOT i.inhdetachpending
        ORDER BY t.place));
END
$$;

-- Takes the first task off the queue, and adds what follows from it.
CREATE OR REPLACE FUNCTION retention._after_task(progress jsonb, follows text DEFAULT null)
RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE
AS $$
DECLARE
    following constant jsonb := (progress #> '{queue,0}') || jsonb_build_object('task', follows);
    rest constant jsonb := (progress -> 'queue') - 0;
BEGIN
    RETURN progress || jsonb_build_object(
        'attempts', 0, 'rows', '{}'::jsonb, 'singly', greatest((progress -> 'singly')::integer - 1, 0), 'queue',
        CASE follows WHEN 'delete' THEN rest || following WHEN 'drop_emptied' THEN following || rest ELSE rest END);
END
$$;

CREATE OR REPLACE FUNCTION retention._after_failed_drop(progress jsonb, partition_name text, is_locked boolean)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    attempts constant integer := coalesce((progress -> 'attempts')::integer, 0) + 1;
BEGIN
    IF attempts < retention._partition_attempts() THEN
        RETURN progress || jsonb_build_object('attempts', attempts, 'wait_seconds', 0.025 * 2 ^ attempts);
    ELSIF NOT is_locked AND progress #>> '{queue,0,task}' = 'drop' THEN
        -- The application keeps needing this partition, and batches of deletes are not in its way.
        RETURN retention._after_task(progress, 'delete');
    ELSIF progress ? 'stalled' THEN
        -- Every try holds the application up, and the remaining partitions would fare no better.
        progress['queue'] := jsonb_path_query_array(progress, '$.queue[0]')
            || jsonb_path_query_array((progress -> 'queue') - 0, '$[*] ? (@.task == "delete")');
    END IF;
    RETURN retention._after_task(progress) || jsonb_build_object('stalled', true, 'deferred', coalesce(
        progress ->> 'deferred', format('a lock needed to drop %s was not available', partition_name)));
END
$$;

-- The first of these tasks, and as many drops after it as are counted and dropped in a moment. Each gets its "blocks".
CREATE OR REPLACE FUNCTION retention._next_drops(queue jsonb, most_tables integer)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    tasks jsonb := '[]'::jsonb;
    task jsonb;
    partitions oid[];
    blocks bigint := 0;
    tables integer := 0;
BEGIN
    FOR n IN 0..jsonb_array_length(queue) - 1 LOOP
        task := queue -> n;
        tables := tables + cardinality(retention._partition_tree((task ->> 'oid')::oid));
        EXIT WHEN n > 0 AND (task ->> 'task' <> 'drop' OR tables > most_tables);
        task['blocks'] := (
            SELECT to_jsonb(coalesce(sum(b), 0)) FROM unnest(retention._partition_blocks((task ->> 'oid')::oid)) AS b);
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

CREATE OR REPLACE FUNCTION retention._try_drop(run retention._run, policy retention._policy, progress jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    -- The parent stays locked for about half a millisecond for each.
    most_tables constant integer := 20;
    partition constant oid := progress #>> '{queue,0,oid}';
    is_emptied constant boolean := progress #>> '{queue,0,task}' = 'drop_emptied';
    is_single constant boolean := is_emptied OR coalesce((progress -> 'singly')::integer, 0) > 0
        OR progress #>> '{queue,1,task}' IS DISTINCT FROM 'drop';
    tasks jsonb;
BEGIN
    IF is_emptied AND retention._stays_after_emptying(policy, partition) THEN
        RETURN retention._after_task(progress);
    END IF;
    tasks := retention._next_drops(progress -> 'queue', CASE WHEN is_single THEN 0 ELSE most_tables END);
    progress['affected'] := to_jsonb(retention._drop_partitions(run, policy, tasks));
    FOR n IN 1..jsonb_array_length(tasks) LOOP
        progress := retention._after_task(progress);
    END LOOP;
    RETURN progress;
EXCEPTION WHEN OTHERS THEN
    IF NOT is_single AND coalesce(jsonb_array_length(tasks), most_tables) > 1 THEN
        -- One at a time shows which of them is in the way.
        RETURN progress || jsonb_build_object('singly', coalesce(jsonb_array_length(tasks), most_tables));
    ELSIF SQLSTATE = '@pinned@' THEN
        RETURN retention._after_task(progress, CASE WHEN NOT is_emptied THEN 'delete' END);
    ELSIF SQLSTATE IN ('55P03', '40P01') THEN
        RETURN retention._after_failed_drop(progress, retention._partition_name(partition), is_locked => true);
    -- It lost a race, gave way, or found a new row, dependant or name.
    ELSIF SQLSTATE IN ('@raced@', '@gave_way@', '40001', '23503', '2BP01', '42P01') THEN
        RETURN retention._after_failed_drop(progress, retention._partition_name(partition), is_locked => false);
    END IF;
    RAISE;
END
$$;

CREATE OR REPLACE FUNCTION retention._delete_around(run retention._run, policy retention._policy, progress jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    task constant jsonb := progress #> '{queue,0}';
    partition constant oid := task ->> 'oid';
    reached jsonb := coalesce(progress -> 'rows', '{}');
BEGIN
    BEGIN
        -- Once it is locked it cannot leave the parent, whose holds would then no longer be seen.
        PERFORM retention._command(retention._partition_context(policy),
            format('LOCK TABLE %s IN ROW EXCLUSIVE MODE', retention._partition_name(partition)));
        IF NOT retention._is_attached(policy, partition, (task ->> 'attachment')::xid) THEN
            RETURN retention._after_task(progress);
        END IF;
        reached := retention._row_step(run, policy, reached, partition);
    EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
        reached := retention._after_setback(reached, 'table_busy');
    END;
    progress := progress || jsonb_build_object(
        'rows', reached, 'affected', reached -> 'affected', 'wait_seconds', reached -> 'wait_seconds',
        'deferred', coalesce(progress ->> 'deferred', reached ->> 'deferred'));
    IF reached @> '{"done": true}' OR reached @> '{"gave_up": true}' THEN
        RETURN retention._after_task(progress, CASE WHEN NOT (task -> 'is_default')::boolean THEN 'drop_emptied' END);
    END IF;
    RETURN progress;
END
$$;

CREATE OR REPLACE FUNCTION retention._partition_step(run retention._run, policy retention._policy, progress jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    task jsonb;
BEGIN
    IF progress ? 'queue' THEN
        PERFORM retention._assert_rotatable(policy);
    ELSE
        progress['queue'] := retention._partition_queue(policy, run.terms);
    END IF;
    task := progress #> '{queue,0}';
    IF NOT retention._is_attached(policy, (task ->> 'oid')::oid, (task ->> 'attachment')::xid) THEN
        progress := retention._after_task(progress);
    ELSIF task ->> 'task' = 'delete' THEN
        progress := retention._delete_around(run, policy, progress);
    ELSE
        progress := retention._try_drop(run, policy, progress);
    END IF;
    RETURN progress || jsonb_build_object('done', progress -> 'queue' = '[]');
END
$$;
