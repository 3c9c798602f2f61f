CREATE TABLE retention._hold (
    hold_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text,
    subject_id text,
    -- The id with the spaces that were around it, in case a text column really has them.
    untrimmed_id text,
    -- For each subject type known when the hold was placed, whether the id is a value of it.
    fits jsonb,
    target text,
    target_oid oid,
    category text NOT NULL CHECK (category IN ('legal', 'security', 'audit', 'support', 'other')),
    reason text NOT NULL,
    placed_by text NOT NULL,
    placed_db_user name NOT NULL DEFAULT session_user,
    placed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    release_reason text,
    released_by text,
    released_db_user name,
    released_at timestamptz,
    released_xid xid8,
    CHECK ((kind IS NULL) = (subject_id IS NULL) AND (kind IS NULL) <> (target IS NULL))
);
CREATE INDEX _hold_kind ON retention._hold (kind, released_at);
-- A guard asks at every DELETE whether any hold is active, however many have been released.
CREATE INDEX _hold_active ON retention._hold (hold_id) WHERE released_at IS NULL;

SELECT pg_catalog.pg_extension_config_dump('retention._hold', '');
SELECT pg_catalog.pg_extension_config_dump('retention._hold_hold_id_seq', '');

-- Ids for a statement, in one of these arrays. The typed ones spare it from parsing them.
CREATE TYPE retention._ids AS (uuids uuid [], bigints bigint [], texts text []);

-- Gathering 100,000 held ids takes longer than a small batch, so a run keeps them between batches.
CREATE UNLOGGED TABLE retention._gathered (
    run_id bigint NOT NULL,
    wanted jsonb NOT NULL,
    -- The last transaction that had closed the gate.
    closer xid8 NOT NULL,
    held retention._ids[] NOT NULL
);
ALTER TABLE retention._gathered ALTER COLUMN held SET STORAGE EXTERNAL;

-- While one of our own statements runs, its transaction has a row here, which is never committed.
-- Unlike a setting, it is nothing that the application could imitate to get past a guard.
CREATE TABLE retention._own_statement (
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    trigger_depth integer NOT NULL DEFAULT pg_trigger_depth()
);
CREATE INDEX _own_statement_xid ON retention._own_statement (xid);
