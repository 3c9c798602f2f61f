-- The planner's statements for each policy that keeps a number of versions; see routines/purge/stored_trims.sql.
CREATE TABLE retention._trim (
    trim_id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    policy text NOT NULL,
    planned_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- What it was planned on.
    params jsonb NOT NULL,
    facts jsonb NOT NULL,
    fingerprint numeric NOT NULL,
    tables oid[] NOT NULL,
    -- Whether it has a cutoff in it, which only grows staler.
    has_times boolean NOT NULL,
    -- A list of the planner's class Trim.
    choices jsonb NOT NULL
);
CREATE INDEX _trim_policy ON retention._trim (policy, planned_at);

-- Empty but for an open transaction. Each row has the trims near its table planned again at COMMIT.
CREATE UNLOGGED TABLE retention._trim_change (
    -- NULL for a migration.
    declared_table oid
);

-- The planner's other answers that a trim needs; see routines/base/stored_answers.sql.
CREATE TABLE retention._stored_answer (
    answer_id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    digest bytea NOT NULL,
    entry text NOT NULL,
    arguments jsonb NOT NULL,
    -- NULL until a tick has asked the planner.
    reply jsonb,
    stored_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX _stored_answer_digest ON retention._stored_answer (digest);

-- The lines that trims still owe to the system log.
CREATE TABLE retention._log_queue (
    queue_id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    path text NOT NULL,
    entries jsonb NOT NULL,
    has_failed boolean NOT NULL DEFAULT false,
    queued_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX _log_queue_age ON retention._log_queue (queued_at);
CREATE INDEX _log_queue_failed ON retention._log_queue (queue_id) WHERE has_failed;

-- Digests of the addresses at which the command has reached this database, in the managed form.
CREATE TABLE retention._address (
    digest text PRIMARY KEY,
    is_accepted boolean NOT NULL
);

SELECT pg_catalog.pg_extension_config_dump('retention._log_queue', '');
SELECT pg_catalog.pg_extension_config_dump('retention._address', '');

-- NULL on a service that refuses to tell.
CREATE FUNCTION retention._wal_position()
RETURNS pg_lsn
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN pg_catalog.pg_current_wal_insert_lsn();
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
    RETURN NULL;
END
$$;

ALTER TABLE retention._run ALTER wal_position DROP NOT NULL, ALTER wal_position SET DEFAULT retention._wal_position();
ALTER TABLE retention._history
ALTER wal_position DROP NOT NULL, ALTER wal_position SET DEFAULT retention._wal_position();
