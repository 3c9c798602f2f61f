-- A pass of one row policy over its table, a window at a time.

-- The top of the plan that PostgreSQL would use if it had to avoid sorting.
CREATE OR REPLACE FUNCTION retention._plan_without_sort(context jsonb, statement text)
RETURNS jsonb
LANGUAGE sql STRICT
SET enable_sort = off
SET enable_incremental_sort = off
SET max_parallel_workers_per_gather = 0
AS $$
    SELECT p.plan::jsonb -> 0 -> 'Plan'
    FROM retention._as_author(NULL::json, context, 'EXPLAIN (FORMAT JSON) ' || statement) AS p (plan)
$$;

-- What to know before the first batch: whether an index serves the walk, and how many blocks of
-- tables with an unindexed foreign key are scanned for each row.
CREATE OR REPLACE FUNCTION retention._survey(policy retention._policy, facts jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    survey constant jsonb := retention._ask('purge.survey', jsonb_build_object('facts', facts));
    scan jsonb;
BEGIN
    PERFORM retention._assert_plausible(policy, survey);
    scan := retention._plan_without_sort(survey -> 'context', survey ->> 'ordered_scan');
    RETURN jsonb_build_object(
        'plan', scan,
        'index_is_partial', EXISTS (
            SELECT FROM jsonb_path_query(scan, 'strict $.**."Index Name"', silent => true) AS n (name)
            JOIN pg_class AS c ON c.relname = (n.name #>> '{}')::name
            JOIN pg_index AS i ON i.indexrelid = c.oid WHERE i.indpred IS NOT NULL),
        'blocks_per_row', (
            SELECT coalesce(sum(c.relpages), 0)
            FROM jsonb_to_recordset(survey -> 'referring') AS k (tables oid[], columns text[])
            JOIN pg_class AS c ON c.oid = ANY (k.tables) AND c.relkind = 'r'
            WHERE NOT EXISTS (
                SELECT FROM pg_index AS i JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum = i.indkey[0]
                WHERE i.indrelid = c.oid AND i.indisvalid AND a.attname = ANY (k.columns))));
END
$$;

-- Runs the next batch of a pass, and returns the new progress with the rows "affected".
CREATE OR REPLACE FUNCTION retention._row_step(
    run retention._run, policy retention._policy, progress jsonb, relation oid DEFAULT null
)
RETURNS jsonb
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    facts constant jsonb := retention._facts(policy, run.terms, relation);
    given jsonb := jsonb_build_object('facts', facts, 'batch_size', run.batch_size);
    surveyed jsonb;
    approach jsonb;
    batch jsonb;
    outcome jsonb;
    began timestamptz;
    setback text;
BEGIN
    PERFORM retention._bound_lock_waits();
    IF NOT progress ? 'surveyed' THEN
        surveyed := retention._survey(policy, facts);
    END IF;
    BEGIN
        began := clock_timestamp();
        given['extent'] := retention._extent(coalesce(relation, to_regclass(policy.target)));
        approach := retention._ask('purge.approach', given || jsonb_build_object(
            'progress', progress, 'surveyed', surveyed, 'most_rows', retention._rows_per_throttled_batch()));
        progress := progress || (approach -> 'progress') || '{"surveyed": true}';
        PERFORM retention._command(approach -> 'context', approach ->> 'lock_tables');
        batch := retention._ask('purge.for_window', given || jsonb_build_object('progress', progress, 'found', (
            SELECT retention._query(NULL::jsonb, approach -> 'context', approach ->> 'search')
            WHERE approach ->> 'search' IS NOT NULL)));
        -- Once a row lock has been waited for in vain, look for the rows behind it quickly.
        PERFORM retention._bound_lock_waits('20 milliseconds') WHERE (progress -> 'skip_locked')::boolean;
        outcome := retention._run_batch(run, policy, relation, facts, batch);
        IF outcome ? 'torn' THEN
            RAISE SQLSTATE '@torn_group@';
        END IF;
        outcome['seconds'] := to_jsonb(extract(epoch FROM clock_timestamp() - began));
        RETURN progress || jsonb_build_object('affected', outcome -> 'rows')
            || retention._ask('purge.after_batch', jsonb_build_object(
                'progress', progress, 'window', batch -> 'window', 'outcome', outcome, 'batch_size', run.batch_size,
                'target_seconds', extract(epoch FROM retention._setting('batch_target')::interval)));
    EXCEPTION WHEN OTHERS THEN
        setback := CASE
            WHEN SQLSTATE = '@too_many_rows@' THEN 'too_many_rows'
            WHEN SQLSTATE = '@miscounted@' THEN 'miscounted'
            WHEN SQLSTATE = '@torn_group@' AND (outcome ->> 'skipped')::bigint > 0 THEN 'torn_by_lock'
            WHEN SQLSTATE = '@torn_group@' THEN 'torn'
            WHEN SQLSTATE = '@table_busy@' THEN 'table_busy'
            WHEN SQLSTATE IN ('55P03', '40P01') THEN 'row_locked'
            WHEN SQLSTATE IN ('@raced@', '40001') THEN 'raced'
            WHEN retention._facts(policy, run.terms, relation) <> facts THEN 'table_busy'
        END;
        IF setback IS NULL THEN
            RAISE;
        END IF;
    END;
    RETURN retention._after_setback(progress, setback, batch -> 'window', run.batch_size, outcome -> 'torn');
END
$$;

CREATE OR REPLACE FUNCTION retention._after_setback(
    progress jsonb, setback text, batch_window jsonb DEFAULT null, batch_size integer DEFAULT null,
    groups jsonb DEFAULT null
)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT progress || '{"affected": 0}' || retention._ask('purge.after_setback', jsonb_build_object(
        'progress', progress, 'setback', setback, 'window', batch_window, 'batch_size', batch_size, 'groups', groups))
$$;
