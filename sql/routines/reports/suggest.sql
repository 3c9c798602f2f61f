-- A draft of a policy file. The planner asks questions about the rows, each a query of names and counts,
-- and is called again with the answers until it has none left.

-- Runs one question with the caller's rights, or with those of the author that it names.
CREATE OR REPLACE FUNCTION retention._answer(question text, author text)
RETURNS jsonb
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET lock_timeout = '50ms'
-- A sample that row security had filtered would give wrong evidence.
SET row_security = off
SET timezone = 'UTC'
SET datestyle = 'ISO, MDY'
SET jit = off
SET max_parallel_workers_per_gather = 0
AS $$
DECLARE
    statement constant text := format('SELECT jsonb_object_agg(a.name, a.count) FROM (%s) AS a (name, count)', question);
    counts jsonb;
BEGIN
    SET LOCAL transaction_read_only = on;
    IF author IS NULL THEN
        EXECUTE retention._for_reading_chunks(statement) INTO counts;
    ELSE
        counts := retention._query(
            NULL::jsonb, jsonb_build_object('role', author, 'search_path', 'pg_catalog, pg_temp'), statement);
    END IF;
    -- This gives back the locks, which would otherwise pile up and hold off the application's migrations.
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN OTHERS THEN
    -- The message could quote a row.
    RETURN jsonb_build_object('counts', counts, 'sqlstate', nullif(SQLSTATE, '@rolled_back@'));
END
$$;

-- The answers to as many of the questions as there is time for, by their keys.
CREATE OR REPLACE FUNCTION retention._answers(questions jsonb, deadline timestamptz)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT coalesce(jsonb_object_agg(q.key, retention._answer(q.sql, q.role)), '{}')
    FROM jsonb_to_recordset(questions) AS q (key text, sql text, role text)
    WHERE clock_timestamp() < deadline
$$;

-- The planner only computes here, so its caller gains nothing by making up the arguments.
CREATE OR REPLACE FUNCTION retention._draft(facts jsonb, answers jsonb, chosen oid[], sample_rows integer)
RETURNS jsonb
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT retention._ask('suggest.draft', jsonb_build_object(
        'facts', facts, 'answers', answers, 'chosen', chosen::bigint[], 'sample_rows', sample_rows))
$$;

-- The tables that suggest() was asked about, each at the top of its tree; NULL for all.
CREATE OR REPLACE FUNCTION retention._chosen_tables(facts jsonb, tables regclass[], schemas text[])
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    known constant oid[] := ARRAY(SELECT (jsonb_array_elements(facts -> 'tables') ->> 'oid')::oid);
    tops constant oid[] := ARRAY(SELECT coalesce(pg_partition_root(t.rel), t.rel) FROM unnest(tables) AS t (rel));
    wrong text;
BEGIN
    FOR wrong IN SELECT s.name FROM unnest(schemas) AS s (name) EXCEPT SELECT n.nspname FROM pg_namespace AS n LOOP
        RAISE invalid_schema_name USING MESSAGE = format('schema "%s" does not exist', wrong);
    END LOOP;
    FOR wrong IN SELECT t.oid::regclass FROM unnest(tops) AS t (oid) WHERE (t.oid = ANY (known)) IS NOT TRUE LOOP
        RAISE wrong_object_type USING
            MESSAGE = format('nothing can be suggested for %s', coalesce(wrong, 'NULL')),
            HINT = 'Name an ordinary or partitioned table of the application, or the table that it inherits from.';
    END LOOP;
    RETURN CASE WHEN tables IS NOT NULL OR schemas IS NOT NULL THEN tops || ARRAY(
        SELECT c.oid FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
        WHERE n.nspname::text = ANY (schemas)) END;
END
$$;

CREATE OR REPLACE FUNCTION retention.suggest(
    tables regclass[] DEFAULT null, schemas text[] DEFAULT null, sample_rows integer DEFAULT 1000,
    time_limit interval DEFAULT '45 seconds'
)
RETURNS TABLE (target text, finding text, arguments json, is_active boolean, would_remove bigint[], evidence text[])
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    deadline constant timestamptz := clock_timestamp() + time_limit;
    facts jsonb;
    chosen oid[];
    answers jsonb := '{}';
    draft jsonb;
BEGIN
    IF (sample_rows BETWEEN 100 AND 100000) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'sample_rows must be from 100 to 100,000';
    ELSIF (time_limit >= '0') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'time_limit must not be negative or NULL', HINT = 'With 0, only the catalog is read.';
    END IF;
    facts := retention._schema_facts();
    chosen := retention._chosen_tables(facts, tables, schemas);
    LOOP
        draft := retention._draft(facts, answers, chosen, sample_rows);
        EXIT WHEN draft -> 'questions' = '[]' OR clock_timestamp() >= deadline;
        -- The first answers lead to further questions, for which some of the time is kept back.
        answers := answers || retention._answers(
            draft -> 'questions', CASE answers WHEN '{}' THEN deadline - time_limit / 3 ELSE deadline END);
    END LOOP;
    IF draft -> 'questions' <> '[]' AND time_limit > '0' THEN
        RAISE WARNING USING
            MESSAGE = 'the time limit was reached before every table was sampled',
            DETAIL = 'The largest were taken first, and the evidence says what is missing.',
            HINT = 'Allow longer, or name some tables or schemas.';
    END IF;
    RETURN QUERY
    SELECT e.target, e.finding, e.arguments::json, e.is_active, e.would_remove, e.evidence
    FROM jsonb_to_recordset(draft -> 'entries') AS e (
        target text, finding text, arguments text, is_active boolean, would_remove bigint[], evidence text[]);
END
$$;
COMMENT ON FUNCTION retention.suggest IS
'Drafts policies, links, subjects and erasure rules with their evidence, from samples read with the caller''s rights.';

-- For doctor(): tables that look like a child of what a policy removes, or like a subject's, and are neither.
CREATE OR REPLACE FUNCTION retention._examine_forgotten()
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    facts jsonb;
    deadline timestamptz;
    answers jsonb := '{}';
    search jsonb;
BEGIN
    IF NOT EXISTS (SELECT FROM retention._policy) AND NOT EXISTS (SELECT FROM retention._subject) THEN
        RETURN;
    END IF;
    facts := retention._schema_facts(with_indexes => false);
    LOOP
        search := retention._ask('doctor.forgotten', jsonb_build_object('facts', facts, 'answers', answers));
        -- What is not sampled by then is reported by its name alone.
        deadline := coalesce(deadline, clock_timestamp() + interval '3 seconds');
        EXIT WHEN search -> 'questions' = '[]' OR clock_timestamp() >= deadline;
        answers := answers || retention._answers(search -> 'questions', deadline);
    END LOOP;
    RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::retention.finding, search -> 'entries');
END
$$;
