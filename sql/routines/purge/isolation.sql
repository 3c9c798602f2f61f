-- Rows that spoil their batch: they are found, noted and left, and their neighbours go.

-- True for an error that a statement met while it read or changed rows, as opposed to one of the server,
-- the schema, the audit or the log. Only those are reworded by _execute(), which adds the SQLSTATE.
CREATE OR REPLACE FUNCTION retention._may_be_one_row(code text, message text)
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS $$
    SELECT strpos(message, '(SQLSTATE ' || code || ')') > 0
        AND left(code, 2) NOT IN ('08', '25', '40', '53', '57', '58', 'XX', 'RT') AND code <> '55P03'
$$;

-- A guard's refusal names no constraint and none of the application's functions.
CREATE OR REPLACE FUNCTION retention._took_covered_row(code text, message text)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT code = '@took_covered_row@' OR (code = '23001' AND message LIKE '%(SQLSTATE 23001)' AND EXISTS (
        SELECT FROM pg_trigger AS g JOIN pg_proc AS f ON f.oid = g.tgfoid
        WHERE f.pronamespace = 'retention'::regnamespace AND starts_with(g.tgname, 'pg_retention')))
$$;

-- True if the statement has outlasted statement_timeout, so that a cancel need not have been anybody's request.
CREATE OR REPLACE FUNCTION retention._has_timed_out()
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT clock_timestamp() - statement_timestamp()
        >= nullif(current_setting('statement_timeout')::interval, '0') IS TRUE
$$;

-- True if a batch that was cancelled had time enough, so that something in it is slow.
CREATE OR REPLACE FUNCTION retention._was_slow(began timestamptz)
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT retention._has_timed_out() AND clock_timestamp() - began > least(
        current_setting('statement_timeout')::interval / 2, 10 * retention._setting('batch_target')::interval)
$$;

-- The planner's class Suspects. `given` has the facts, the cursor, the window and the batch size.
CREATE OR REPLACE FUNCTION retention._suspects(run retention._run, given jsonb, is_blind boolean)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    query constant jsonb := retention._ask('purge.suspects', given || jsonb_build_object('is_blind', is_blind));
    held constant retention._ids[] := retention._held_ids_of(run, query -> 'held');
BEGIN
    RETURN retention._query(NULL::jsonb, query -> 'context', query ->> 'statement', NULL, held);
EXCEPTION WHEN OTHERS THEN
    IF is_blind THEN
        RAISE;
    END IF;
    RETURN retention._suspects(run, given, is_blind => true);
END
$$;

CREATE OR REPLACE FUNCTION retention._note_left_row(
    policy_name text, relation oid, place tid, version text, reason text, cause text, timeout interval
)
RETURNS void
LANGUAGE sql
AS $$
    INSERT INTO retention._left_row (policy, rel, tid, row_xmin, reason, cause, statement_timeout)
    VALUES (policy_name, relation, place, version, reason, cause, timeout)
    ON CONFLICT ON CONSTRAINT _left_row_pkey DO UPDATE
    SET row_xmin = excluded.row_xmin, reason = excluded.reason, cause = excluded.cause,
        statement_timeout = excluded.statement_timeout, seen_at = excluded.seen_at
$$;

-- Narrows the search for the row to blame, or leaves that row. The turn is NULL if no row can be to blame.
CREATE OR REPLACE FUNCTION retention._isolate(
    run retention._run, policy_name text, facts jsonb, cursor jsonb, batch_window jsonb, reason text, cause text
)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    given constant jsonb := jsonb_build_object('cursor', cursor, 'window', batch_window, 'batch_size', run.batch_size);
    suspects jsonb;
    turn retention._turn;
BEGIN
    IF batch_window IS NOT NULL THEN
        suspects := retention._suspects(run, given || jsonb_build_object('facts', facts), is_blind => false);
    END IF;
    turn := retention._as_turn(retention._ask('purge.after_failure',
        given || jsonb_build_object('reason', reason, 'suspects', suspects)));
    IF turn.leaves_suspects THEN
        PERFORM retention._note_left_row(
            policy_name, s.rel, s.tid, s.row_xmin, reason, cause, current_setting('statement_timeout')::interval)
        FROM jsonb_to_recordset(suspects -> 'rows') AS s (rel oid, tid tid, row_xmin text);
    END IF;
    RETURN turn;
END
$$;

-- The rows of a table that were left, and have not changed since.
CREATE OR REPLACE FUNCTION retention._still_left(policy_name text, context jsonb, relation oid, places tid[])
RETURNS SETOF retention._left_row
LANGUAGE sql
AS $$
    SELECT l.*
    FROM retention._query(NULL::retention._marked, context, format(
            'SELECT pg_catalog.array_agg(t.tableoid), pg_catalog.array_agg(t.ctid), pg_catalog.array_agg(t.xmin) '
            'FROM %s AS t WHERE t.ctid = ANY ($4)', relation::regclass), tids => places) AS m,
        unnest(m.rels, m.tids, m.marks) AS r (rel, tid, row_xmin)
    JOIN retention._left_row AS l ON (l.rel, l.tid, l.row_xmin) = (r.rel, r.tid, r.row_xmin::text)
    WHERE l.policy = policy_name
$$;

-- Trying a slow row ends the run, so it is not tried again until a run has more time. It still counts as stuck.
CREATE OR REPLACE FUNCTION retention._slow_rows(policy_name text, context jsonb, relation oid)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    allowed constant interval := nullif(current_setting('statement_timeout')::interval, '0');
    places tid[] := '{}';
    slow jsonb;
BEGIN
    IF allowed IS NOT NULL THEN
        places := ARRAY(
            SELECT l.tid FROM retention._left_row AS l
            WHERE l.policy = policy_name AND l.reason = 'slow' AND l.statement_timeout >= allowed);
    END IF;
    IF places = '{}' THEN
        RETURN '[]';
    END IF;
    WITH noted AS (
        UPDATE retention._left_row AS l SET seen_at = clock_timestamp()
        FROM retention._still_left(policy_name, context, relation, places) AS s
        WHERE (l.policy, l.rel, l.tid) = (s.policy, s.rel, s.tid) AND l.reason = 'slow'
        RETURNING l.rel::bigint AS rel, l.tid, l.row_xmin)
    SELECT coalesce(jsonb_agg(noted), '[]') INTO slow FROM noted;
    RETURN slow;
END
$$;

-- The planner's class LeftRows. The cause names one row by its place, which is no row content.
CREATE OR REPLACE FUNCTION retention._left_rows(policy_name text, lap_began timestamptz)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'held', count(*) FILTER (WHERE l.reason = 'held'), 'stuck', count(*) FILTER (WHERE l.reason <> 'held'),
            'cause', (array_agg(format('%s at ctid %s of %s', l.cause, l.tid, l.rel::regclass) ORDER BY l.rel, l.tid)
                FILTER (WHERE l.reason <> 'held'))[1])
        FROM retention._left_row AS l WHERE l.policy = policy_name AND l.seen_at >= lap_began);
END
$$;
