-- One transaction of a restore: the rows that one batch archived, or some of them, go back together.

-- The planner's query that finds conflicts among these rows, with the erased subjects that it needs.
CREATE OR REPLACE FUNCTION retention._sorting(
    given jsonb, batch timestamptz, rels oid[], tids tid[],
    OUT query jsonb, OUT erased retention._ids[], OUT slots jsonb
)
LANGUAGE plpgsql
AS $$
DECLARE
    ids constant jsonb := retention._erased_ids();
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
    IF rejection IS NULL THEN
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
        FROM unnest(sorted) AS s JOIN retention._archive_tables() AS t ON t.archive = retention._topmost(s.rel))
$$;

-- Trusts no argument: the rows must be in the policy's archive, and each is judged here.
CREATE OR REPLACE FUNCTION retention._restore_batch(
    policy_name text, batch timestamptz, rels oid[], tids tid[], actor text, policy_ref text
)
RETURNS retention._restored[]
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
AS $$
DECLARE
    run retention._run := retention._restore_run(actor, policy_ref);
    listed constant integer := cardinality(tids);
    given jsonb;
    sorting record;
    tried retention._sorted_rows[];
    outcome retention._sorted_rows[] := '{}';
    missed bigint;
BEGIN
    PERFORM retention._pass_gate();
    PERFORM retention._bound_lock_waits();
    run.terms := retention._run_parameters();
    given := retention._restore_facts(policy_name);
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
    outcome := outcome || tried;
    missed := listed - (SELECT coalesce(sum(cardinality(s.tids)), 0) FROM unnest(outcome) AS s);
    RETURN retention._as_restored(outcome) || ARRAY(
        SELECT ROW(format('policy "%s"', policy_name), 'it was moved or removed during the restore', missed
            )::retention._restored WHERE missed > 0);
END
$$;
