-- In the managed form, the planner runs in the client. A question goes out as a message on the caller's
-- connection, and the client writes the reply over a second one (replies.sql). Nothing is kept in a
-- session, so this works through a transaction pooler.

-- A client that listens says so at the end of its application_name, or else in a comment after its statement.
-- It adds a digest of the address that it dialled.
CREATE OR REPLACE FUNCTION retention._reached_at()
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(
        substring(current_setting('application_name') FROM '[+]planner:([0-9a-f]{12})$'),
        substring(right(current_query(), 25) FROM '^/[*][+]planner:([0-9a-f]{12})[*]/'))
$$;

-- Whether this connection can ask the planner.
CREATE OR REPLACE FUNCTION retention._has_planner()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._reached_at() IS NULL OR pg_is_in_recovery() THEN
        RETURN false;
    END IF;
    RETURN retention._why_not_trusted() IS NULL;
END
$$;

CREATE OR REPLACE FUNCTION retention._python(entry text, arguments jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    -- A client that has hung reads nothing, and no timeout ends a write to a full socket. So the question
    -- goes in pieces that a socket has room for, each of which the client confirms.
    piece_bytes constant integer := 48000;
    question bytea;
    sent integer := 0;
    reply bytea;
BEGIN
    IF NOT retention._has_planner() THEN
        RETURN retention._refuse_without_planner();
    END IF;
    question := convert_to(entry || ' ' || arguments::text, 'UTF8');
    WHILE sent < length(question) LOOP
        reply := retention._exchange(sent, length(question), substr(question, sent + 1, piece_bytes));
        sent := sent + piece_bytes;
    END LOOP;
    RETURN convert_from(reply, 'UTF8')::jsonb;
END
$$;

-- Sends one piece of a question, and waits for the reply. Only the caller learns the ticket.
CREATE OR REPLACE FUNCTION retention._exchange(start integer, total integer, piece bytea)
RETURNS bytea
LANGUAGE plpgsql
AS $$
DECLARE
    ticket constant uuid := gen_random_uuid();
    has_one_snapshot constant boolean := retention._has_one_snapshot();
    patience constant interval := coalesce(nullif(current_setting('pg_retention.planner_timeout', true), ''), '10 s');
    asked_at constant timestamptz := clock_timestamp();
    reply bytea;
BEGIN
    -- client_min_messages cannot hold INFO back.
    RAISE INFO USING ERRCODE = '@question@', MESSAGE = encode(piece, 'base64'),
        DETAIL = concat_ws(' ', ticket, start, total, has_one_snapshot::text, retention._installed() ->> 'version');
    -- By this lock, which lasts as long as the wait, pg_locks shows who is waiting for a planner.
    LOCK TABLE retention._reply IN ACCESS SHARE MODE;
    WHILE reply IS NULL LOOP
        IF clock_timestamp() > asked_at + patience THEN
            -- As a cancel, so that the call ends, and does not go on to the next policy.
            RAISE query_canceled USING
                MESSAGE = format('the planner in the client did not answer within %s seconds',
                    trim_scale(extract(epoch FROM patience))),
                DETAIL = 'The client has stopped, or got no second connection. The open batch was rolled back.',
                HINT = 'A pooler needs a spare server connection. '
                    'To wait longer, set pg_retention.planner_timeout.';
        END IF;
        -- The shortest sleep is a millisecond, which is longer than a nearby client takes for most replies.
        IF clock_timestamp() > asked_at + interval '2 ms' THEN
            PERFORM pg_sleep(least(0.05, extract(epoch FROM clock_timestamp() - asked_at) / 20));
        END IF;
        reply := CASE WHEN has_one_snapshot THEN retention._frozen_reply_to(ticket) ELSE retention._reply_to(ticket) END;
    END LOOP;
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN reply;
END
$$;

CREATE OR REPLACE FUNCTION retention._refuse_without_planner()
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    call_stack text;
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING
            MESSAGE = 'this call needs the planner, which the managed form cannot reach on a standby',
            HINT = 'Connect to the primary.';
    ELSIF retention._reached_at() IS NOT NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" may not run the planner, because %s', session_user, retention._why_not_trusted()),
            DETAIL = 'In the managed form, the client writes the statements that run as each declaration''s author.',
            HINT = format('Connect as "%s", or as an operator who is a member of every author.', retention._owner());
    END IF;
    GET DIAGNOSTICS call_stack = PG_CONTEXT;
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'this call needs the planner, which in the managed form runs in the pg-retention command',
        HINT = concat('Use ', '"pg-retention ' || retention._task_for(call_stack) || '", ',
            '"pg-retention sql STATEMENT" or, in Python, pg_retention.connect().');
END
$$;

-- The task that does what the outermost of our routines in a call stack does; NULL if there is none.
CREATE OR REPLACE FUNCTION retention._task_for(call_stack text)
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$
    SELECT t.task
    FROM regexp_matches(call_stack, 'function "?(?:retention[.])?_?(\w+)', 'g') WITH ORDINALITY AS frame (found, depth)
    JOIN (VALUES
        ('^(plan|new_plan_id|plan_subjects)$', 'plan'),
        ('^(set_|drop_|configure$|guard$|unguard$)', 'apply'),
        ('^create_partitions$', 'rotate'),
        ('^(erase|plan_erasures?)$', 'erase'),
        ('^export', 'export'),
        ('^verify_audit$', 'audit --verify'),
        ('^(purge|maintain|why|doctor|status|resume|receipt|restore|suggest|partitions|inventory)$', NULL)
    ) AS known (pattern, other_name) ON frame.found[1] ~ known.pattern,
    LATERAL (SELECT coalesce(known.other_name, frame.found[1])) AS t (task)
    ORDER BY frame.depth DESC LIMIT 1
$$;
