-- A step of any policy in a database with TimescaleDB.

-- Whether a row policy takes one chunk after another, so that few are decompressed at a time.
-- Groups and ranks reach across chunks, and so do rows that protect each other and can only go together.
CREATE OR REPLACE FUNCTION retention._goes_by_chunk(policy retention._policy)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    target constant oid := to_regclass(policy.target);
BEGIN
    IF (retention._hypertable_at(target)).can_compress IS NOT TRUE
        OR coalesce(policy.compiled ->> 'group_by', policy.compiled ->> 'keep_newest') IS NOT NULL THEN
        RETURN false;
    END IF;
    RETURN (
        SELECT target <> ALL (retention._closure(
            array_agg(r.child) FILTER (WHERE r.parent = target), array_agg(r.parent), array_agg(r.child)))
        FROM retention._live_relations() AS r WHERE NOT r.is_upward) IS NOT FALSE;
END
$$;

-- The queue of a row policy: the chunks in which it has rows to purge or to count, oldest first.
CREATE OR REPLACE FUNCTION retention._chunk_queue(run retention._run, policy retention._policy)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    query constant jsonb := retention._ask('timescale.chunks_with_work',
        jsonb_build_object('facts', retention._facts(policy, run.terms)));
    listed oid[];
BEGIN
    BEGIN
        listed := ARRAY(SELECT retention._query(NULL::oid, query -> 'context', query ->> 'statement', NULL,
            retention._held_ids_of(run, query -> 'held')));
    EXCEPTION WHEN OTHERS THEN
        -- The walk of each chunk can go round a row that cannot be judged.
        IF NOT retention._may_be_one_row(SQLSTATE, SQLERRM) THEN
            RAISE;
        END IF;
    END;
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object('task', 'delete', 'oid', c.rel::bigint, 'attachment', i.xmin, 'is_default', true)
        FROM retention._chunks(ARRAY[to_regclass(policy.target)]) AS c JOIN pg_inherits AS i ON i.inhrelid = c.rel
        WHERE listed IS NULL OR c.rel = ANY (listed)
        ORDER BY c.span, c.rel));
END
$$;

-- A compressed chunk is not decompressed for rows that would all stay.
CREATE OR REPLACE FUNCTION retention._has_rows_to_change(run retention._run, policy retention._policy, chunk oid)
RETURNS boolean
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    query constant jsonb := retention._ask('timescale.any_row_goes',
        jsonb_build_object('facts', retention._facts(policy, run.terms, chunk)));
BEGIN
    RETURN retention._query(NULL::boolean, query -> 'context', query ->> 'statement', NULL,
        retention._held_ids_of(run, query -> 'held'));
EXCEPTION WHEN OTHERS THEN
    IF NOT retention._may_be_one_row(SQLSTATE, SQLERRM) THEN
        RAISE;
    END IF;
    RETURN true;
END
$$;

-- As _delete_around, which cannot be left to find out by itself that its chunk is compressed.
CREATE OR REPLACE FUNCTION retention._walk_chunk(run retention._run, policy retention._policy, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
BEGIN
    -- With this lock, nobody can compress it before the batch has ended.
    PERFORM retention._command(retention._partition_context(policy),
        format('LOCK TABLE %s IN ROW EXCLUSIVE MODE', retention._partition_name(turn.partition)));
    IF turn.next_step = 'batch' AND retention._is_compressed(turn.partition)
        AND retention._is_attached(policy, turn.partition, turn.attachment) THEN
        IF retention._has_rows_to_change(run, policy, turn.partition) THEN
            RETURN retention._decompress(policy, turn, ARRAY[turn.partition]);
        END IF;
        turn := retention._as_turn(retention._ask('timescale.skip_walk', jsonb_build_object('cursor', turn.cursor)));
    END IF;
    RETURN retention._delete_around(run, policy, turn);
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN retention._after_setback(turn.cursor, 'table_busy');
WHEN undefined_table THEN
    IF EXISTS (SELECT FROM pg_class AS c WHERE c.oid = turn.partition) THEN
        RAISE;
    END IF;
    RETURN retention._after_drop(turn, 'gone');
END
$$;

CREATE OR REPLACE FUNCTION retention._step_on_chunks(run retention._run, policy retention._policy, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    finished constant text := retention._chunk_to_compress(run, policy.name, turn);
    is_on_hypertable constant boolean := retention._is_hypertable(to_regclass(policy.target));
BEGIN
    IF finished IS NOT NULL THEN
        PERFORM retention._compress_again(run, policy, finished);
        RETURN turn;
    ELSIF turn.next_step = 'close' THEN
        RETURN turn;
    ELSIF turn.next_step = 'list_partitions' AND policy.type <> 'partition' THEN
        RETURN retention._as_turn(retention._ask('purge.with_queue',
            jsonb_build_object('cursor', turn.cursor, 'tasks', retention._chunk_queue(run, policy))));
    ELSIF turn.next_step = 'list_partitions' AND is_on_hypertable THEN
        -- _partition_step would go on to the first task, whose chunk may be compressed.
        RETURN retention._as_turn(retention._ask('purge.with_queue',
            jsonb_build_object('cursor', turn.cursor, 'tasks', retention._partition_queue(policy, run.terms))));
    END IF;
    -- What a trigger or a key decompresses is taken back, and must not fail the batch first.
    PERFORM set_config('timescaledb.max_tuples_decompressed_per_dml_transaction', '0', true);
    IF is_on_hypertable AND turn.partition IS NOT NULL AND turn.next_step IN ('batch', 'count') THEN
        RETURN retention._walk_chunk(run, policy, turn);
    ELSIF policy.type = 'partition' THEN
        RETURN retention._partition_step(run, policy, turn);
    END IF;
    RETURN retention._row_step(run, policy, turn);
EXCEPTION WHEN SQLSTATE '@compressed@' THEN
    IF turn.next_step IN ('drop', 'drop_emptied') THEN
        -- An owner's row is compressed and cannot be locked, which batches of deletes can mend.
        RETURN retention._after_drop(turn, 'pinned');
    END IF;
    RETURN retention._decompress(policy, turn, retention._chunks_named_in(SQLERRM));
END
$$;

-- A step of a restore, which may have to put values back into compressed rows. Batches went a chunk at a time,
-- so those that earlier ones needed are compressed again when another is wanted, and at the end.
CREATE OR REPLACE FUNCTION retention._restore_to_chunks(run retention._run, stage_name text, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    batch text;
    restorer retention._policy;
    wanted oid[];
BEGIN
    SELECT format('batch %s', q.position), stage_name, pg_get_userbyid(c.relowner), 'pg_catalog, pg_temp'
    INTO batch, restorer.name, restorer.author, restorer.search_path
    FROM retention._restore_queue AS q JOIN pg_class AS c ON c.oid = q.rels[1]
    WHERE q.run_id = run.run_id AND q.tids IS NOT NULL ORDER BY q.position LIMIT 1;
    BEGIN
        turn := retention._restore_step(run, turn);
    EXCEPTION WHEN SQLSTATE '@compressed@' THEN
        wanted := retention._chunks_named_in(SQLERRM);
    END;
    PERFORM retention._compress_again(run, restorer, d.chunk) FROM retention._decompressed_chunk AS d
    WHERE d.policy = restorer.name AND (turn.outcome IS NOT NULL OR (wanted IS NOT NULL AND d.for_chunk <> batch));
    IF wanted IS NOT NULL THEN
        turn := retention._decompress(restorer, turn, wanted);
        UPDATE retention._decompressed_chunk AS d SET for_chunk = batch WHERE d.policy = restorer.name;
    END IF;
    RETURN turn;
END
$$;

-- Stands in for the step of any pass. A lap does not close while it has a chunk to compress again.
CREATE OR REPLACE FUNCTION retention._timescale_step(run retention._run, policy retention._policy, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
BEGIN
    IF policy.type = 'restore' THEN
        RETURN retention._restore_to_chunks(run, policy.name, turn);
    END IF;
    turn := retention._step_on_chunks(run, policy, turn);
    IF turn.next_step = 'close' AND retention._chunk_to_compress(run, policy.name, turn) IS NOT NULL THEN
        turn.next_step := 'compress';
    END IF;
    RETURN turn;
END
$$;
