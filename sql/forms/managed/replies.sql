-- How the planner's replies reach the call that waits for them.

CREATE UNLOGGED TABLE IF NOT EXISTS retention._reply (
    ticket uuid PRIMARY KEY,
    given_by name NOT NULL DEFAULT session_user,
    given_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    is_frozen boolean NOT NULL,
    content bytea NOT NULL
);

-- It is read once, so compressing it would only take time. An update must not lock the table: it would wait for
-- a call that is asking, and the reply to that call would wait behind it.
DO $$
BEGIN
    IF (SELECT a.attstorage FROM pg_attribute AS a
        WHERE a.attrelid = 'retention._reply'::regclass AND a.attname = 'content') <> 'e' THEN
        ALTER TABLE retention._reply ALTER content SET STORAGE EXTERNAL;
    END IF;
END
$$;

-- A transaction with one snapshot cannot see a row that is written after it began. But REFRESH writes its rows
-- frozen, and every snapshot sees those.
CREATE MATERIALIZED VIEW IF NOT EXISTS retention._frozen_reply AS
SELECT
    ticket,
    given_by,
    content
FROM retention._reply
WHERE is_frozen;

CREATE OR REPLACE FUNCTION retention._reply_to(question uuid)
RETURNS bytea
LANGUAGE plpgsql
SET enable_seqscan = off
AS $$
BEGIN
    -- The concatenation reads a long value now, before its row can go.
    RETURN (SELECT r.content || '' FROM retention._reply AS r WHERE r.ticket = question AND r.given_by = session_user);
END
$$;

CREATE OR REPLACE FUNCTION retention._frozen_reply_to(question uuid)
RETURNS bytea
LANGUAGE plpgsql
-- The caller may have a short one, and a REFRESH takes only a moment.
SET lock_timeout = '5s'
SET enable_seqscan = on
AS $$
DECLARE
    reply bytea;
BEGIN
    reply := (
        SELECT r.content || '' FROM retention._frozen_reply AS r WHERE r.ticket = question AND r.given_by = session_user);
    -- Rolling the block back releases the lock, for which the next REFRESH would wait.
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN reply;
WHEN object_not_in_prerequisite_state THEN
    -- A restore without data leaves the view unpopulated until the first reply.
    RETURN NULL;
END
$$;

-- What the client calls on its second connection. It also names its last reply, which has been read by now.
-- With a NULL ticket, that one is only removed.
CREATE OR REPLACE PROCEDURE retention._answer_question(ticket uuid, content bytea, is_frozen boolean, last_ticket uuid)
LANGUAGE plpgsql
AS $$
BEGIN
    -- Whatever the role's defaults are.
    IF pg_catalog.current_setting('transaction_isolation') <> 'read committed'
        OR pg_catalog.current_setting('transaction_read_only') = 'on' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;
    END IF;
    PERFORM retention._store_reply(ticket, content, is_frozen, last_ticket);
END
$$;

CREATE OR REPLACE FUNCTION retention._store_reply(question uuid, reply bytea, is_frozen boolean, last_question uuid)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = '5s'
SET synchronous_commit = off
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    was_frozen boolean;
BEGIN
    DELETE FROM retention._reply AS r WHERE r.ticket = last_question AND r.given_by = session_user
    RETURNING r.is_frozen INTO was_frozen;
    IF last_question IS NULL THEN
        -- A new client clears away what killed ones have left.
        WITH stale AS (
            DELETE FROM retention._reply AS r WHERE r.ticket IN (
                SELECT s.ticket FROM retention._reply AS s
                WHERE s.given_at < clock_timestamp() - interval '5 minutes' FOR UPDATE SKIP LOCKED)
            RETURNING r.is_frozen)
        SELECT bool_or(stale.is_frozen) INTO was_frozen FROM stale;
    END IF;
    INSERT INTO retention._reply (ticket, is_frozen, content) SELECT question, is_frozen, reply WHERE question IS NOT NULL;
    IF is_frozen OR was_frozen THEN
        -- REFRESH takes its snapshot before it waits, and so would drop the reply of the one that it waited for.
        PERFORM pg_advisory_xact_lock('retention._reply'::regclass::oid::integer, 0);
        REFRESH MATERIALIZED VIEW retention._frozen_reply;
    END IF;
END
$$;
