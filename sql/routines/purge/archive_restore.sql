-- One transaction of a restore: the rows that one batch archived, or a window of them, go back together.
-- The planner's archive/walk.py says which.

-- The planner's query that finds conflicts among these rows, with the erased subjects that it needs.
CREATE OR REPLACE FUNCTION retention._sorting(
    given jsonb, erased_ids jsonb, batch timestamptz, rels oid[], tids tid[],
    OUT query jsonb, OUT erased retention._ids[], OUT slots jsonb
)
LANGUAGE plpgsql
AS $$
BEGIN
    query := retention._ask('restore.written_slots', jsonb_build_object('given', given));
    slots := retention._query(slots, query -> 'context', query ->> 'statement', NULL, NULL, rels, tids);
    query := retention._ask('restore.sorting', jsonb_build_object(
        'given', given, 'slots', slots, 'batch', retention._utc_text(batch),
        'erased_kinds', ARRAY(SELECT jsonb_object_keys(erased_ids))));
    erased := retention._ids_for_slots(query -> 'held', erased_ids);
END
$$;

-- Narrows the rows to those that may go back. A row that stays keeps its children, so this takes several rounds.
CREATE OR REPLACE FUNCTION retention._sort_out(
    query jsonb, erased retention._ids[], INOUT rels oid[], INOUT tids tid[],
    OUT going retention._sorted_rows[], OUT staying retention._sorted_rows[]
)
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    sorted retention._sorted_rows;
    stayed_before integer;
BEGIN
    staying := '{}';
    WHILE tids IS NOT NULL AND stayed_before IS DISTINCT FROM cardinality(staying) LOOP
        stayed_before := cardinality(staying);
        going := '{}';
        FOR sorted IN SELECT * FROM retention._query(sorted, query -> 'context', query ->> 'statement', NULL, erased, rels, tids)
        LOOP
            IF sorted.reason IS NULL THEN
                going := going || sorted;
            ELSE
                staying := staying || sorted;
            END IF;
        END LOOP;
        rels := NULL;
        tids := NULL;
        FOREACH sorted IN ARRAY going LOOP
            rels := rels || array_fill(sorted.rel, ARRAY[cardinality(sorted.tids)]);
            tids := tids || sorted.tids;
        END LOOP;
    END LOOP;
END
$$;

-- Moves the rows as a purge's batch would, so that holds also bind the triggers that this fires.
CREATE OR REPLACE FUNCTION retention._move_back(
    run retention._run, given jsonb, slots jsonb, batch timestamptz, rels oid[], tids tid[]
)
RETURNS retention._change[]
LANGUAGE plpgsql
AS $$
DECLARE
    planned constant retention._batch := jsonb_populate_record(NULL::retention._batch,
        retention._ask('restore.putting_back', jsonb_build_object(
            'given', given, 'slots', slots, 'batch', retention._utc_text(batch),
            'tables', ARRAY(
                SELECT retention._topmost(r.rel)::bigint FROM (SELECT DISTINCT unnest(rels)) AS r (rel))))
        || jsonb_build_object('pick', format('SELECT %L::oid[], %L::tid[], 0::bigint, 0::bigint', rels, tids)));
    change retention._change;
    changes retention._change[] := '{}';
BEGIN
    PERFORM retention._run_deferred(planned.context);
    FOREACH change IN ARRAY (retention._apply_watching(run, planned, '[]')).changes LOOP
        -- The audit has what the application's tables gained, and what their triggers did.
        CONTINUE WHEN change.action = 'delete';
        change.action := replace(change.action, 'clear', 'restore');
        changes := changes || change;
    END LOOP;
    RETURN changes;
END
$$;

-- Puts back those of the rows that have no conflict, and says what became of each that is still there. That a
-- constraint or a trigger rejects a row cannot be foreseen. Then none goes back, and `rejected` is how many were tried.
CREATE OR REPLACE FUNCTION retention._put_back(
    run retention._run, given jsonb, erased_ids jsonb, batch timestamptz, rels oid[], tids tid[],
    OUT sorted retention._sorted_rows[], OUT rejected integer, OUT changes retention._change[]
)
LANGUAGE plpgsql
AS $$
DECLARE
    sorting record := retention._sorting(given, erased_ids, batch, rels, tids);
    going retention._sorted_rows[];
    rejection text;
BEGIN
    SELECT * INTO rels, tids, going, sorted FROM retention._sort_out(sorting.query, sorting.erased, rels, tids);
    BEGIN
        changes := CASE WHEN tids IS NOT NULL THEN retention._move_back(run, given, sorting.slots, batch, rels, tids) END;
    EXCEPTION
        WHEN integrity_constraint_violation OR data_exception OR raise_exception THEN
            rejection := 'it is rejected: ' || SQLERRM;
        WHEN SQLSTATE '@miscounted@' THEN
            rejection := 'a trigger skipped it, or it has just been changed';
        WHEN SQLSTATE '@took_covered_row@' THEN
            rejection := 'a trigger that it sets off would take a row that must stay';
    END;
    rejected := CASE WHEN rejection IS NULL THEN 0 ELSE cardinality(tids) END;
    sorted := sorted || ARRAY(SELECT ROW(g.rel, rejection, g.tids)::retention._sorted_rows FROM unnest(going) AS g);
END
$$;

CREATE OR REPLACE FUNCTION retention._as_restored(sorted retention._sorted_rows[])
RETURNS retention._restored[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT ROW(t.source::regclass::text, s.reason, cardinality(s.tids))::retention._restored
        FROM unnest(sorted) AS s
        JOIN retention._archive_tables() AS t ON t.archive = retention._topmost(retention._table_of(s.rel)))
$$;

-- Tries a window of a queued batch. Its rows were listed when the run began, so each is judged again here.
-- The outcome is NULL if a Citus worker has to wait.
CREATE OR REPLACE FUNCTION retention._restore_window(
    run retention._run, queued retention._restore_queue, first integer, last integer,
    OUT outcome retention._restored[], OUT rejected integer
)
LANGUAGE plpgsql
AS $$
DECLARE
    given constant jsonb := retention._restore_facts(queued.policy);
    sorted retention._sorted_rows[];
    changes retention._change[];
BEGIN
    IF retention._sharded_archive(queued.policy) IS NULL THEN
        SELECT * INTO sorted, rejected, changes FROM retention._put_back(
            run, given, retention._erased_ids(), queued.batch, queued.rels[first:last], queued.tids[first:last]);
    ELSE
        SELECT * INTO sorted, rejected, changes FROM retention._put_back_on_shard(
            run, given, queued.batch, queued.rels[first:last], queued.tids[first:last]);
    END IF;
    PERFORM retention._record(run, queued.policy, NULL, changes) WHERE cardinality(changes) > 0;
    outcome := CASE WHEN sorted IS NOT NULL THEN retention._as_restored(sorted) END;
END
$$;

-- Adds to what has become of a queued batch. Once that is done, its list is given up.
CREATE OR REPLACE FUNCTION retention._note_restored(
    queued retention._restore_queue, added retention._restored[], is_done boolean
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    so_far retention._restored[] := ARRAY(
        SELECT ROW(o.target, o.reason, sum(o.affected))::retention._restored
        FROM unnest(queued.outcome || added) AS o GROUP BY o.target, o.reason);
    missed constant bigint := cardinality(queued.tids) - (SELECT coalesce(sum(o.affected), 0) FROM unnest(so_far) AS o);
BEGIN
    IF is_done AND missed > 0 THEN
        so_far := so_far || ROW(
            format('policy "%s"', queued.policy), 'it was moved or removed during the restore', missed)::retention._restored;
    END IF;
    UPDATE retention._restore_queue AS q
    SET outcome = so_far, rels = CASE WHEN NOT is_done THEN q.rels END, tids = CASE WHEN NOT is_done THEN q.tids END
    WHERE (q.run_id, q.position) = (queued.run_id, queued.position);
END
$$;

-- The next window of a queued batch, and the turn after it.
CREATE OR REPLACE FUNCTION retention._walk_queued(
    run retention._run, turn retention._turn, queued retention._restore_queue
)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    began constant timestamptz := clock_timestamp();
    span constant jsonb := retention._ask('restore.next_window',
        jsonb_build_object('cursor', turn.cursor, 'listed', cardinality(queued.tids)));
    tried record := retention._restore_window(run, queued, (span -> 'first')::integer, (span -> 'last')::integer);
    answer jsonb;
BEGIN
    IF tried.outcome IS NULL THEN
        turn.wait_seconds := 1;
        RETURN turn;
    ELSIF span -> 'first' = '1' THEN
        -- Each lap says anew which rows stay.
        queued.outcome := ARRAY(SELECT o FROM unnest(queued.outcome) AS o WHERE o.reason IS NULL);
    END IF;
    answer := retention._ask('restore.after_window', jsonb_build_object(
        'window', span, 'target_seconds', extract(epoch FROM retention._setting('batch_target')::interval),
        'tried', jsonb_build_object(
            'seconds', extract(epoch FROM clock_timestamp() - began), 'rejected', tried.rejected,
            'restored', (SELECT coalesce(sum(o.affected), 0) FROM unnest(tried.outcome) AS o WHERE o.reason IS NULL),
            'has_stayed', EXISTS (SELECT FROM unnest(queued.outcome || tried.outcome) AS o WHERE o.reason IS NOT NULL))));
    PERFORM retention._note_restored(queued, tried.outcome, (answer -> 'is_list_done')::boolean)
    WHERE (answer -> 'is_settled')::boolean;
    RETURN retention._as_turn(answer -> 'turn');
END
$$;

-- Ends a restore's stage, and returns what it had to leave in the archive, if anything.
CREATE OR REPLACE FUNCTION retention._close_restore(run retention._run)
RETURNS text
LANGUAGE sql
AS $$
    WITH done AS (DELETE FROM retention._restore_queue AS q WHERE q.run_id = run.run_id RETURNING q.outcome)
    SELECT string_agg(format('left %s of %s in the archive: %s', retention._rows(l.affected), l.target, l.reason), '; '
        ORDER BY l.reason, l.target)
    FROM (
        SELECT o.target, o.reason, sum(o.affected)::bigint AS affected FROM done AS d, unnest(d.outcome) AS o
        WHERE o.reason IS NOT NULL GROUP BY 1, 2) AS l
$$;

-- One step of a restore. The caller has passed the hold gate.
CREATE OR REPLACE FUNCTION retention._restore_step(run retention._run, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    queued retention._restore_queue;
BEGIN
    SELECT * INTO queued FROM retention._restore_queue AS q
    WHERE q.run_id = run.run_id AND q.tids IS NOT NULL ORDER BY q.position LIMIT 1;
    IF FOUND THEN
        turn := retention._walk_queued(run, turn, queued);
    END IF;
    IF NOT EXISTS (
        SELECT FROM retention._restore_queue AS q
        WHERE q.run_id = run.run_id AND q.position >= queued.position AND q.tids IS NOT NULL
    ) THEN
        PERFORM retention._drop_emptied_members(t.archive) FROM retention._archive_tables() AS t
        WHERE t.policy IN (SELECT q.policy FROM retention._restore_queue AS q WHERE q.run_id = run.run_id);
        turn.problem := retention._close_restore(run);
        turn.outcome := CASE WHEN turn.problem IS NULL THEN 'done' ELSE 'deferred' END;
    END IF;
    RETURN turn;
EXCEPTION WHEN SQLSTATE '@raced@' OR SQLSTATE '@table_busy@' THEN
    RETURN retention._after_setback(turn.cursor, 'table_busy');
END
$$;

-- Why a run may not go on with this policy, or with any.
-- A restore ignores pauses, since a policy is paused before its rows are restored.
CREATE OR REPLACE FUNCTION retention._pause_of(run retention._run, policy_name text)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN run.started_by <> 'restore' THEN retention._paused_because(policy_name) END
$$;
