CREATE TABLE retention._run (
    run_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    started_by text NOT NULL CHECK (started_by IN ('purge', 'maintain')),
    plan_id text NOT NULL,
    -- What the plan token stands for; see _terms().
    terms jsonb NOT NULL,
    approval text,
    actor text NOT NULL,
    policy_ref text NOT NULL,
    db_user name NOT NULL DEFAULT session_user,
    batch_size integer,
    deadline timestamptz,
    -- A run is alive while this backend is still in this statement.
    pid integer NOT NULL DEFAULT pg_backend_pid(),
    statement_start timestamptz,
    wal_position pg_lsn NOT NULL DEFAULT pg_current_wal_insert_lsn(),
    started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    finished_at timestamptz,
    outcome text CHECK (outcome IN ('done', 'stopped', 'failed')),
    stop_reason text,
    waiting_for text
);

-- One policy's share of one run.
CREATE TABLE retention._stage (
    run_id bigint NOT NULL,
    policy text NOT NULL,
    position integer NOT NULL,
    -- Earlier policies that touch the same tables.
    follows text[] NOT NULL,
    outcome text CHECK (outcome IN ('done', 'stopped', 'deferred', 'paused', 'failed', 'broken')),
    problem text,
    progress jsonb NOT NULL DEFAULT '{}',
    affected bigint NOT NULL DEFAULT 0,
    batches integer NOT NULL DEFAULT 0,
    longest_batch interval NOT NULL DEFAULT '0',
    time_spent interval NOT NULL DEFAULT '0',
    stepped_at timestamptz,
    PRIMARY KEY (run_id, policy)
);
CREATE INDEX _stage_policy ON retention._stage (policy, run_id);

-- What outlives the bounded run history.
CREATE TABLE retention._policy_state (
    policy text PRIMARY KEY,
    -- When the policy was last set, changed, scheduled or resumed.
    waits_from timestamptz NOT NULL DEFAULT clock_timestamp(),
    last_attempt timestamptz,
    last_outcome text,
    last_success timestamptz,
    problem text,
    -- Where an unfinished pass stopped.
    progress jsonb
);

SELECT pg_catalog.pg_extension_config_dump('retention._run', '');
SELECT pg_catalog.pg_extension_config_dump('retention._run_run_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('retention._stage', '');
SELECT pg_catalog.pg_extension_config_dump('retention._policy_state', '');

-- The rows that a batch has locked.
CREATE TYPE retention._picked AS (rels oid [], tids tid [], skipped bigint, surplus bigint);

-- What a policy would do to one table, and if asked, the rows that it would remove.
CREATE TYPE retention._count AS (
    target text,
    target_oid oid,
    action text,
    affected bigint,
    held bigint,
    protected bigint,
    no_clock bigint,
    bytes bigint,
    rels oid [],
    tids tid []
);

CREATE TYPE retention.plan_row AS (
    policy text,
    target text,
    action text,
    cutoff timestamptz,
    affected bigint,
    held bigint,
    protected bigint,
    no_clock bigint,
    bytes bigint,
    note text,
    plan_id text
);
