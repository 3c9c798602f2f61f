-- The expired rows that stayed, as counted by the last pass that reached the end of its table.
ALTER TABLE retention._policy_state
ADD COLUMN held bigint,
ADD COLUMN protected bigint,
ADD COLUMN no_clock bigint,
-- Of those held, the ones that stay for what their triggers would take. No verdict foresees that.
ADD COLUMN held_by_triggers bigint,
-- Rows that should have gone and did not.
ADD COLUMN stuck bigint,
ADD COLUMN stuck_because text;

-- Chosen by the caller, who can then ask any connection for the result.
ALTER TABLE retention._run ADD COLUMN call_id uuid;

-- When statement_timeout last ended a run in this policy's turn. Until it finishes a pass, it goes after the others.
ALTER TABLE retention._policy_state ADD COLUMN timed_out_at timestamptz;

-- Rows that a pass has isolated and left. Every pass finds them again, so they need not outlast a crash.
CREATE UNLOGGED TABLE retention._left_row (
    policy text,
    rel oid,
    tid tid,
    row_xmin text NOT NULL,
    reason text NOT NULL CHECK (reason IN ('held', 'bad', 'slow')),
    cause text NOT NULL,
    statement_timeout interval NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (policy, rel, tid)
);

-- What the planner says of a pass after each step. Its class Turn describes the fields.
CREATE TYPE retention._turn AS (
    cursor jsonb,
    next_step text,
    needs_survey boolean,
    partition oid,
    attachment xid,
    drops jsonb,
    count_as_of timestamptz,
    is_deferred boolean,
    lap_began timestamptz,
    waits_on text [],
    affected bigint,
    wait_seconds double precision,
    leaves_suspects boolean,
    timed_out boolean,
    outcome text,
    problem text,
    if_stopped text
);

-- The statements of one batch. The planner's class Batch describes the fields.
CREATE TYPE retention._batch AS (
    context jsonb,
    held jsonb,
    lock_tables text,
    pick text,
    lock text,
    listing text,
    change text,
    remnants text,
    row_count_is jsonb,
    left_to_keys jsonb,
    keyless_children oid [],
    group_tables oid [],
    beside_user_code jsonb
);

-- What a batch has changed. If it has torn a group, it must be rolled back.
CREATE TYPE retention._applied AS (
    changes retention._change [],
    torn text [],
    skipped bigint,
    surplus bigint,
    watched jsonb
);

-- A table's file, and what this connection has written to it since it last reported its statistics.
CREATE TYPE retention._writes AS (rel oid, filenode oid, inserted bigint, updated bigint, deleted bigint);

-- Row versions, each with its xmax or its xmin.
CREATE TYPE retention._marked AS (rels oid [], tids tid [], marks xid []);

-- A table on which triggers are watched; see triggers.sql.
CREATE TYPE retention._watch AS (
    relation oid,
    is_emptied boolean,
    name text,
    -- The planner's class Watch, or NULL if no row can be covered.
    statements jsonb,
    portal text,
    -- For a table that is emptied.
    row_count bigint,
    has_covered boolean
);

-- The pass has ended, but it is no success until the policies that could free more of its rows have ended too.
ALTER TABLE retention._stage ADD COLUMN awaits_others boolean NOT NULL DEFAULT false;
