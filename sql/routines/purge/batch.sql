-- One batch of any row policy. The caller has passed the hold gate.

-- Lets a statement undo itself. Its author runs this, so it does nothing else.
CREATE OR REPLACE FUNCTION retention._abort_batch(code text)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF code IS NOT NULL THEN
        RAISE USING ERRCODE = code, MESSAGE = 'the batch was taken back';
    END IF;
    RETURN true;
END
$$;

-- An uncommitted row cannot be seen or locked, so wait until all who might have written one have ended.
-- Later writers are not held up, and autovacuum takes another lock.
CREATE OR REPLACE FUNCTION retention._wait_for_writers(tables oid[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    deadline constant timestamptz := clock_timestamp() + current_setting('lock_timeout')::interval;
    writers text[];
    pids integer[];
BEGIN
    WHILE tables <> '{}' LOOP
        SELECT array_agg(l.virtualtransaction), array_agg(l.pid) INTO writers, pids FROM pg_locks AS l
        WHERE l.mode = 'RowExclusiveLock' AND l.granted AND l.pid IS DISTINCT FROM pg_backend_pid()
            AND l.database = (SELECT d.oid FROM pg_database AS d WHERE d.datname = current_database())
            AND l.relation = ANY (tables)
            AND (writers IS NULL OR l.virtualtransaction = ANY (writers));
        EXIT WHEN writers IS NULL;
        IF EXISTS (SELECT FROM unnest(pids) AS w (pid) WHERE pg_backend_pid() = ANY (pg_blocking_pids(w.pid))) THEN
            PERFORM retention._abort_batch('@raced@');
        ELSIF clock_timestamp() > deadline THEN
            PERFORM retention._abort_batch('@table_busy@');
        END IF;
        PERFORM pg_sleep(0.002);
    END LOOP;
END
$$;

-- Runs a batch's statements. Nothing is recorded yet.
CREATE OR REPLACE FUNCTION retention._apply(run retention._run, batch retention._batch)
RETURNS retention._applied
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    held constant retention._ids[] := retention._held_ids_of(run, batch.held);
    inputs jsonb := jsonb_build_object('horizon', run.terms -> 'horizon', 'run_id', run.run_id);
    picked retention._picked;
    changes retention._change[] := '{}';
    groups text[];
    torn text[];
    compressed_writes constant jsonb := CASE WHEN retention._has_timescale() THEN retention._compressed_writes() END;
BEGIN
    IF batch.pick IS NOT NULL THEN
        SELECT * INTO picked FROM retention._execute(picked, batch.context, batch.pick, inputs, held);
    END IF;
    IF picked.tids IS NOT NULL OR batch.pick IS NULL THEN
        PERFORM retention._wait_for_writers(batch.keyless_children);
        IF batch.lock IS NOT NULL THEN
            inputs['checksum'] := to_jsonb(retention._execute(
                NULL::numeric, batch.context, batch.lock, inputs, held, picked.rels, picked.tids));
        END IF;
        changes := CASE WHEN batch.listing IS NULL AND batch.row_count_is IS NULL
            THEN retention._change_reporting(batch, inputs, held, picked)
            ELSE retention._change_counting(batch, inputs, held, picked) END;
    END IF;
    -- An expression can queue work too, whether or not a row goes. A trim leaves keys to its caller's commit.
    IF run.run_id IS NOT NULL THEN
        PERFORM retention._run_deferred(batch.context);
    END IF;
    IF compressed_writes IS NOT NULL THEN
        PERFORM retention._assert_compressed_unchanged(compressed_writes);
    END IF;
    IF batch.remnants IS NOT NULL AND cardinality(changes) > 0 THEN
        groups := (changes[cardinality(changes)]).text_ids;
        changes := changes[:cardinality(changes) - 1];
    END IF;
    IF groups IS NOT NULL THEN
        PERFORM retention._wait_for_writers(batch.group_tables);
        torn := ARRAY(SELECT retention._query(
            NULL::text, batch.context, batch.remnants, NULL, ARRAY[(NULL, NULL, groups)::retention._ids]));
    END IF;
    RETURN ROW(changes, nullif(torn, '{}'), coalesce(picked.skipped, 0), coalesce(picked.surplus, 0), '[]'::jsonb);
END
$$;

-- A batch's locks hold the schema still, but it may have changed while the batch waited for them.
CREATE OR REPLACE FUNCTION retention._assert_facts_hold(
    policy retention._policy, params jsonb, relation oid, facts jsonb, fingerprint numeric
)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._has_one_snapshot() OR retention._fingerprint(facts) <> fingerprint THEN
        IF retention._latest_facts(policy, params, relation) IS DISTINCT FROM facts THEN
            PERFORM retention._abort_batch('@table_busy@');
        END IF;
    END IF;
END
$$;

-- Writes the audit and the log, unless the facts that the batch was planned on no longer hold.
CREATE OR REPLACE FUNCTION retention._record_batch(
    run retention._run, policy retention._policy, relation oid, facts jsonb, fingerprint numeric,
    changes retention._change[]
)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF run.terms -> 'is_on_shard' = 'true' THEN
        PERFORM retention._keep_for_coordinator(run.terms -> 'shard', changes);
        RETURN;
    END IF;
    IF cardinality(changes) = 0 THEN
        RETURN;
    END IF;
    PERFORM retention._assert_facts_hold(policy, run.terms, relation, facts, fingerprint);
    PERFORM retention._record(run, policy.name, retention._cutoff(policy.name, run.terms), changes,
        retention._partition_name(relation));
END
$$;

-- The planner's class Outcome.
CREATE OR REPLACE FUNCTION retention._outcome(batch retention._batch, applied retention._applied, began timestamptz)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    changes constant retention._change[] := applied.changes;
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'rows', coalesce(sum(c.affected) FILTER (WHERE c.action <> 'trigger'), 0),
            'own_rows', coalesce(sum(c.affected) FILTER (WHERE c.action IN ('delete', 'clear')), 0),
            'trigger_rows', coalesce(sum(c.affected) FILTER (WHERE c.action = 'trigger'), 0),
            'rows_per_subject', sum(c.affected) FILTER (WHERE c.counts IS NOT NULL)
                / sum(cardinality(c.counts)) FILTER (WHERE c.affected IS NOT NULL),
            'skipped', applied.skipped, 'surplus', applied.surplus, 'watched', applied.watched,
            'lists_rows', batch.pick IS NOT NULL OR batch.row_count_is IS NULL,
            'seconds', extract(epoch FROM clock_timestamp() - began))
        FROM (SELECT (changes[n]).* FROM generate_subscripts(changes, 1) AS n) AS c);
END
$$;
