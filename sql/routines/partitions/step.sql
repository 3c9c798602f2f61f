-- A partition policy's share of a run: one drop, or one batch of deletes, to a transaction.
--
-- progress.queue has a task for each expired partition. A `drop` of one that is not free turns into
-- a `delete` of its removable rows at the end of the queue, and that into a `drop_emptied`.

CREATE OR REPLACE FUNCTION retention._partition_queue(policy retention._policy, terms jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._assert_unit_fits(policy, terms);
    -- One statement, so that the bounds and the attachments are from one snapshot.
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'task', t.task, 'oid', t.partition::bigint, 'attachment', i.xmin, 'is_default', t.place IS NULL)
        FROM retention._ask('partitions.outlook.due', jsonb_build_object(
            'table', retention._required_layout(policy),
            'cutoff', retention._microseconds(retention._cutoff(policy.name, terms)))) AS due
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
    RETURN progress || jsonb_build_object('attempts', 0, 'rows', '{}'::jsonb, 'queue',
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

CREATE OR REPLACE FUNCTION retention._try_drop(run retention._run, policy retention._policy, progress jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    task constant jsonb := progress #> '{queue,0}';
    partition constant oid := task ->> 'oid';
    is_emptied constant boolean := task ->> 'task' = 'drop_emptied';
    dependant text;
BEGIN
    IF is_emptied THEN
        dependant := retention._partition_dependant(partition);
        IF dependant IS NOT NULL THEN
            RAISE WARNING '%: partition % is not dropped, because %', policy.name,
                retention._partition_name(partition), dependant;
        END IF;
        IF dependant IS NOT NULL OR retention._has_rows(policy, partition) THEN
            RETURN retention._after_task(progress);
        END IF;
    END IF;
    RETURN retention._after_task(progress) || jsonb_build_object('affected', coalesce(
        retention._drop_partition(run, policy, partition, (task ->> 'attachment')::xid, is_emptied), 0));
EXCEPTION
    WHEN SQLSTATE 'RT009' THEN
        RETURN retention._after_task(progress, CASE WHEN NOT is_emptied THEN 'delete' END);
    WHEN lock_not_available OR deadlock_detected THEN
        RETURN retention._after_failed_drop(progress, retention._partition_name(partition), is_locked => true);
    WHEN SQLSTATE 'RT003' OR SQLSTATE 'RT008' OR serialization_failure OR foreign_key_violation
        OR dependent_objects_still_exist OR undefined_table THEN
        RETURN retention._after_failed_drop(progress, retention._partition_name(partition), is_locked => false);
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
