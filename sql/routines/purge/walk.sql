-- A walk over the rows of one table or partition, a window at a time.

-- The top of the plan that PostgreSQL would use if it had to avoid sorting.
CREATE OR REPLACE FUNCTION retention._plan_without_sort(context jsonb, statement text)
RETURNS jsonb
LANGUAGE plpgsql STRICT
SET enable_sort = off
SET enable_incremental_sort = off
SET max_parallel_workers_per_gather = 0
AS $$
BEGIN
    RETURN (
        SELECT p.plan::jsonb -> 0 -> 'Plan'
        FROM retention._as_author(NULL::json, context, 'EXPLAIN (FORMAT JSON) ' || statement) AS p (plan));
END
$$;

-- What to know before the first batch: whether an index serves the walk, and how many blocks of
-- tables with an unindexed foreign key are scanned for each row.
CREATE OR REPLACE FUNCTION retention._survey(policy retention._policy, facts jsonb, relation oid, first_batch jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    survey constant jsonb := retention._ask('purge.survey', jsonb_build_object('facts', facts, 'first', first_batch));
    scan jsonb;
    index_is_partial boolean := false;
    blocks_per_row bigint := 0;
BEGIN
    BEGIN
        PERFORM retention._assert_plausible(policy, survey);
    EXCEPTION WHEN data_exception THEN
        -- The walk finds the row whose clock cannot be read.
        IF NOT retention._may_be_one_row(SQLSTATE, SQLERRM) THEN
            RAISE;
        END IF;
    END;
    scan := retention._plan_without_sort(survey -> 'context', survey ->> 'ordered_scan');
    IF survey -> 'has_filter' = 'true' THEN
        index_is_partial := EXISTS (
            SELECT FROM jsonb_path_query(scan, 'strict $.**."Index Name"', silent => true) AS n (name)
            JOIN pg_class AS c ON c.relname = (n.name #>> '{}')::name
            JOIN pg_index AS i ON i.indexrelid = c.oid WHERE i.indpred IS NOT NULL);
    END IF;
    IF survey -> 'referring' <> '[]' THEN
        SELECT coalesce(sum(c.relpages), 0) INTO blocks_per_row
        FROM jsonb_to_recordset(survey -> 'referring') AS k (tables oid[], columns text[])
        JOIN pg_class AS c ON c.oid = ANY (k.tables) AND c.relkind = 'r'
        WHERE NOT EXISTS (
            SELECT FROM pg_index AS i JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum = i.indkey[0]
            WHERE i.indrelid = c.oid AND i.indisvalid AND a.attname = ANY (k.columns));
    END IF;
    RETURN jsonb_build_object(
        'tries_whole', survey -> 'tries_whole', 'plan', scan,
        'slow_rows', retention._slow_rows(policy.name, survey -> 'context', relation),
        'index_is_partial', index_is_partial, 'blocks_per_row', blocks_per_row);
END
$$;

-- Why a batch is to be tried again in another way; NULL for an error that says nothing of the kind.
CREATE OR REPLACE FUNCTION retention._setback(code text, applied retention._applied)
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$
    SELECT CASE
        WHEN code = '@too_many_rows@' THEN 'too_many_rows'
        WHEN code = '@miscounted@' THEN 'miscounted'
        WHEN code = '@torn_group@' AND applied.skipped > 0 THEN 'torn_by_lock'
        WHEN code = '@torn_group@' THEN 'torn'
        WHEN code = '@table_busy@' THEN 'table_busy'
        WHEN code IN ('55P03', '40P01') THEN 'row_locked'
        WHEN code IN ('@raced@', '40001') THEN 'raced'
    END
$$;

CREATE OR REPLACE FUNCTION retention._after_setback(
    cursor jsonb, setback text, batch_window jsonb DEFAULT null, batch_size integer DEFAULT null,
    groups text[] DEFAULT null
)
RETURNS retention._turn
LANGUAGE sql
AS $$
    SELECT retention._as_turn(retention._ask('purge.after_setback', jsonb_build_object(
        'cursor', cursor, 'setback', setback, 'window', batch_window, 'batch_size', batch_size, 'groups', groups)))
$$;

-- Runs the batch of the next window. If that fails, it is rolled back and the turn says what to try instead.
CREATE OR REPLACE FUNCTION retention._next_batch(
    run retention._run, policy retention._policy, turn retention._turn, relation oid, facts jsonb,
    fingerprint numeric, extent jsonb, surveyed jsonb
)
RETURNS retention._turn
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    began constant timestamptz := clock_timestamp();
    approach constant jsonb := retention._ask('purge.approach', jsonb_build_object(
        'facts', facts, 'extent', extent, 'batch_size', run.batch_size,
        'cursor', turn.cursor, 'surveyed', surveyed, 'most_rows', retention._rows_per_throttled_batch()));
    cursor constant jsonb := approach -> 'cursor';
    planned jsonb;
    batch retention._batch;
    applied retention._applied;
    setback text;
BEGIN
    PERFORM retention._bound_lock_waits();
    PERFORM retention._command(approach -> 'context', approach ->> 'lock_tables');
    planned := nullif(approach -> 'planned', 'null');
    IF planned IS NULL THEN
        planned := retention._ask('purge.for_window', jsonb_build_object('ticket', approach -> 'ticket', 'found', (
            SELECT retention._query(NULL::jsonb, approach -> 'context', approach ->> 'search', NULL,
                retention._held_ids_of(run, approach -> 'held')))));
    END IF;
    batch := jsonb_populate_record(batch, planned -> 'batch');
    IF (approach -> 'skips_locked')::boolean THEN
        -- Once a row lock has been waited for in vain, look for the rows behind it quickly.
        PERFORM retention._bound_lock_waits('20 milliseconds');
    END IF;
    -- PostgreSQL would scan so small a table for the picked rows, and compare each row with their whole list.
    -- That takes milliseconds, except in one that is smaller still.
    IF batch.pick IS NOT NULL AND (extent -> 'rows')::numeric BETWEEN 400 AND 2000 THEN
        SET LOCAL random_page_cost = 1;
    END IF;
    applied := retention._apply_watching(run, batch, planned -> 'watched');
    IF applied.torn IS NOT NULL THEN
        RAISE SQLSTATE '@torn_group@';
    END IF;
    PERFORM retention._record_batch(run, policy, relation, facts, fingerprint, applied.changes);
    RETURN retention._as_turn(retention._ask('purge.after_batch', jsonb_build_object(
        'cursor', cursor, 'window', planned -> 'window', 'outcome', retention._outcome(batch, applied, began),
        'batch_size', run.batch_size,
        'target_seconds', extract(epoch FROM retention._setting('batch_target')::interval))));
EXCEPTION WHEN OTHERS OR assert_failure OR query_canceled THEN
    PERFORM retention._bound_lock_waits();
    setback := retention._setback(SQLSTATE, applied);
    IF SQLSTATE = '57014' THEN
        turn := CASE WHEN retention._was_slow(began) THEN retention._isolate(
            run, policy.name, facts, cursor, planned -> 'window', 'slow', 'a removal outlasts statement_timeout') END;
    ELSIF setback IS NOT NULL OR retention._facts(policy, run.terms, relation) <> facts THEN
        turn := retention._after_setback(
            cursor, coalesce(setback, 'table_busy'), planned -> 'window', run.batch_size, applied.torn);
    ELSIF retention._took_covered_row(SQLSTATE, SQLERRM) THEN
        turn := retention._isolate(run, policy.name, facts, cursor, planned -> 'window', 'held',
            'a trigger or a function that its removal sets off would delete or overwrite a row that must stay');
    ELSE
        turn := CASE WHEN retention._may_be_one_row(SQLSTATE, SQLERRM) THEN retention._isolate(
            run, policy.name, facts, cursor, planned -> 'window', 'bad', SQLERRM) END;
    END IF;
    IF turn.cursor IS NULL THEN
        RAISE;
    END IF;
    RETURN turn;
END
$$;

-- One batch of a walk, and after the last one the count of what has stayed.
CREATE OR REPLACE FUNCTION retention._row_step(
    run retention._run, policy retention._policy, turn retention._turn, relation oid DEFAULT null
)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    walked constant oid := coalesce(relation, to_regclass(policy.target));
    facts jsonb;
    fingerprint numeric;
    surveyed jsonb;
    extent jsonb;
BEGIN
    PERFORM retention._prepare_archive(policy);
    IF retention._is_sharded(walked) THEN
        RETURN retention._round(run, policy, turn, relation);
    END IF;
    -- One statement, so that both are from one snapshot.
    SELECT f.facts, retention._fingerprint(f.facts) INTO facts, fingerprint
    FROM retention._facts(policy, run.terms, relation) AS f (facts);
    extent := retention._extent(walked) || jsonb_build_object('underestimated', retention._underestimated(facts));
    IF turn.next_step = 'batch' THEN
        IF turn.needs_survey THEN
            surveyed := retention._survey(policy, facts, walked, jsonb_build_object(
                'cursor', turn.cursor, 'extent', extent,
                'most_rows', least(run.batch_size, retention._rows_per_throttled_batch())));
        END IF;
        turn := retention._next_batch(run, policy, turn, relation, facts, fingerprint, extent, surveyed);
    END IF;
    IF turn.next_step = 'count' AND NOT turn.timed_out THEN
        turn := retention._count_leftovers(run, policy, turn, relation, facts, extent);
    END IF;
    RETURN turn;
END
$$;
