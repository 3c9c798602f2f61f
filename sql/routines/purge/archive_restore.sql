-- One transaction of a restore: the rows that one batch archived, or some of them, go back together.

-- The planner's query that finds conflicts among these rows, with the erased subjects that it needs.
CREATE OR REPLACE FUNCTION retention._sorting(
    given jsonb, batch timestamptz, rels oid[], tids tid[],
    OUT query jsonb, OUT erased retention._ids[], OUT slots jsonb
)
LANGUAGE plpgsql
AS $$
DECLARE
    -- A Citus worker is sent them.
    ids constant jsonb := coalesce(given -> 'erased', retention._erased_ids());
BEGIN
    query := retention._ask('restore.written_slots', jsonb_build_object('given', given));
    slots := retention._query(slots, query -> 'context', query ->> 'statement', NULL, NULL, rels, tids);
    query := retention._ask('restore.sorting', jsonb_build_object(
        'given', given, 'slots', slots, 'batch', retention._utc_text(batch),
        'erased_kinds', ARRAY(SELECT jsonb_object_keys(ids))));
    erased := retention._ids_for_slots(query -> 'held', ids);
END
$$;

-- Narrows the rows to those that may go back. A row that stays keeps its children, so this takes several rounds.
CREATE OR REPLACE FUNCTION retention._sort_out(
    query jsonb, erased retention._ids[], INOUT rels oid[], INOUT tids tid[], OUT staying retention._sorted_rows[]
)
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    sorted retention._sorted_rows[];
    conflicting retention._sorted_rows[];
BEGIN
    staying := '{}';
    WHILE tids IS NOT NULL LOOP
        sorted := ARRAY(SELECT s FROM retention._query(
            NULL::retention._sorted_rows, query -> 'context', query ->> 'statement', NULL, erased, rels, tids) AS s);
        SELECT array_agg(s.rel), array_agg(t.tid) INTO rels, tids
        FROM unnest(sorted) AS s, unnest(s.tids) AS t (tid) WHERE s.reason IS NULL;
        conflicting := ARRAY(SELECT s FROM unnest(sorted) AS s WHERE s.reason IS NOT NULL);
        EXIT WHEN cardinality(conflicting) = 0;
        staying := staying || conflicting;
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
            'tables', ARRAY(SELECT DISTINCT retention._topmost(unnest(rels))::bigint)))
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

-- Puts back those of the rows that can be, and returns what became of each. Where a constraint or a trigger
-- rejects a row, which cannot be foreseen, each half is tried by itself.
CREATE OR REPLACE FUNCTION retention._put_back(
    run retention._run, given jsonb, query jsonb, erased retention._ids[], slots jsonb, batch timestamptz,
    rels oid[], tids tid[]
)
RETURNS SETOF retention._sorted_rows
LANGUAGE plpgsql
AS $$
DECLARE
    staying retention._sorted_rows[];
    changes retention._change[];
    rejection text;
    half integer;
BEGIN
    SELECT * INTO rels, tids, staying FROM retention._sort_out(query, erased, rels, tids);
    RETURN QUERY SELECT * FROM unnest(staying);
    IF tids IS NULL THEN
        RETURN;
    END IF;
    BEGIN
        changes := retention._move_back(run, given, slots, batch, rels, tids);
    EXCEPTION
        WHEN integrity_constraint_violation OR data_exception OR raise_exception THEN
            rejection := 'it is rejected: ' || SQLERRM;
        WHEN SQLSTATE '@miscounted@' THEN
            rejection := 'a trigger skipped it, or it has just been changed';
        WHEN SQLSTATE '@took_covered_row@' THEN
            rejection := 'a trigger that it sets off would take a row that must stay';
    END;
    half := cardinality(tids) / 2;
    IF rejection IS NULL AND run.terms -> 'is_on_shard' = 'true' THEN
        PERFORM retention._keep_for_coordinator(run.terms -> 'shard', changes);
    ELSIF rejection IS NULL THEN
        PERFORM retention._record(run, given ->> 'policy', NULL, changes) WHERE cardinality(changes) > 0;
    ELSIF half > 0 THEN
        RETURN QUERY SELECT * FROM retention._put_back(run, given, query, erased, slots, batch, rels[:half], tids[:half]);
        RETURN QUERY SELECT *
        FROM retention._put_back(run, given, query, erased, slots, batch, rels[half + 1:], tids[half + 1:]);
        RETURN;
    END IF;
    RETURN QUERY SELECT r.rel, rejection, array_agg(r.tid) FROM unnest(rels, tids) AS r (rel, tid) GROUP BY r.rel;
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

-- What became of each of the rows that is still there.
CREATE OR REPLACE FUNCTION retention._put_all_back(
    run retention._run, given jsonb, batch timestamptz, rels oid[], tids tid[]
)
RETURNS retention._sorted_rows[]
LANGUAGE plpgsql
AS $$
DECLARE
    sorting record;
    tried retention._sorted_rows[];
    outcome retention._sorted_rows[] := '{}';
BEGIN
    sorting := retention._sorting(given, batch, rels, tids);
    -- What one round puts back can be the parent that another row was waiting for.
    LOOP
        tried := ARRAY(SELECT p FROM retention._put_back(
            run, given, sorting.query, sorting.erased, sorting.slots, batch, rels, tids) AS p);
        SELECT array_agg(s.rel), array_agg(t.tid) INTO rels, tids
        FROM unnest(tried) AS s, unnest(s.tids) AS t (tid) WHERE s.reason IS NOT NULL;
        EXIT WHEN tids IS NULL OR NOT EXISTS (SELECT FROM unnest(tried) AS s WHERE s.reason IS NULL);
        outcome := outcome || ARRAY(SELECT s FROM unnest(tried) AS s WHERE s.reason IS NULL);
    END LOOP;
    RETURN outcome || tried;
END
$$;

-- The rows were listed when the run began, so each is judged again here. NULL if a Citus worker has to wait.
CREATE OR REPLACE FUNCTION retention._restore_batch(
    run retention._run, policy_name text, batch timestamptz, rels oid[], tids tid[]
)
RETURNS retention._restored[]
LANGUAGE plpgsql
AS $$
DECLARE
    listed constant integer := cardinality(tids);
    given constant jsonb := retention._restore_facts(policy_name);
    outcome retention._sorted_rows[];
    missed bigint;
BEGIN
    outcome := CASE WHEN retention._sharded_archive(policy_name) IS NULL
        THEN retention._put_all_back(run, given, batch, rels, tids)
        ELSE retention._put_back_on_shard(run, given, batch, rels, tids) END;
    IF outcome IS NULL THEN
        RETURN NULL;
    END IF;
    missed := listed - (SELECT coalesce(sum(cardinality(s.tids)), 0) FROM unnest(outcome) AS s);
    RETURN retention._as_restored(outcome) || ARRAY(
        SELECT ROW(format('policy "%s"', policy_name), 'it was moved or removed during the restore', missed
            )::retention._restored WHERE missed > 0);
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
    WHERE q.run_id = run.run_id AND q.outcome IS NULL ORDER BY q.position LIMIT 1;
    IF FOUND THEN
        queued.outcome := retention._restore_batch(run, queued.policy, queued.batch, queued.rels, queued.tids);
        IF queued.outcome IS NULL THEN
            turn.affected := 0;
            turn.wait_seconds := 1;
            RETURN turn;
        END IF;
        UPDATE retention._restore_queue AS q SET outcome = queued.outcome, rels = NULL, tids = NULL
        WHERE (q.run_id, q.position) = (queued.run_id, queued.position);
        turn.affected := (SELECT coalesce(sum(o.affected), 0) FROM unnest(queued.outcome) AS o WHERE o.reason IS NULL);
    END IF;
    IF NOT EXISTS (SELECT FROM retention._restore_queue AS q WHERE q.run_id = run.run_id AND q.position > queued.position) THEN
        PERFORM retention._drop_emptied_members(t.archive) FROM retention._archive_tables() AS t
        WHERE t.policy IN (SELECT q.policy FROM retention._restore_queue AS q WHERE q.run_id = run.run_id);
        turn.problem := retention._close_restore(run);
        turn.outcome := CASE WHEN turn.problem IS NULL THEN 'done' ELSE 'deferred' END;
    END IF;
    RETURN turn;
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
