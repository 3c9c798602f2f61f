-- A platform that runs scripts and relays chat messages.

CREATE TABLE users (
    id bigint PRIMARY KEY,
    name text NOT NULL
);

CREATE TABLE scripts (
    id bigint PRIMARY KEY,
    user_id bigint NOT NULL REFERENCES users,
    name text NOT NULL
);

CREATE TABLE script_versions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    script_id bigint NOT NULL REFERENCES scripts,
    user_id bigint NOT NULL,
    source text NOT NULL,
    -- NULL for the current version.
    superseded_at timestamptz
);
CREATE INDEX ON script_versions (script_id, id);

CREATE TABLE revisions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    app_id bigint NOT NULL,
    user_id bigint NOT NULL,
    manifest jsonb NOT NULL
);
CREATE INDEX ON revisions (app_id, id);

CREATE TABLE executions (
    id bigint PRIMARY KEY,
    user_id bigint NOT NULL,
    status text NOT NULL,
    input jsonb,
    output jsonb,
    payload_cleared_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON executions (created_at);
CREATE INDEX ON executions (user_id);

CREATE TABLE execution_steps (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    execution_id bigint NOT NULL REFERENCES executions ON DELETE CASCADE,
    input jsonb,
    output jsonb,
    payload_cleared_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON execution_steps (execution_id);
CREATE INDEX ON execution_steps (created_at);

CREATE TABLE log_lines (
    execution_id bigint NOT NULL,
    user_id bigint NOT NULL,
    stream text NOT NULL CHECK (stream IN ('stdout', 'stderr', 'log')),
    line text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
) PARTITION BY RANGE (created_at);
CREATE INDEX ON log_lines (user_id);

CREATE TABLE async_tasks (
    id bigint PRIMARY KEY,
    user_id bigint NOT NULL,
    status text NOT NULL CHECK (status IN ('queued', 'running', 'succeeded', 'failed')),
    result jsonb,
    run_at timestamptz NOT NULL,
    finished_at timestamptz
);
CREATE INDEX ON async_tasks (finished_at);

CREATE TABLE im_messages (
    id bigint PRIMARY KEY,
    user_id bigint NOT NULL,
    body text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON im_messages (created_at);

CREATE TABLE im_peers (
    id bigint PRIMARY KEY,
    user_id bigint NOT NULL,
    context jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    last_active_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON im_peers (last_active_at);

CREATE TABLE audit_log (
    id bigint PRIMARY KEY,
    user_id bigint NOT NULL,
    event text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON audit_log (created_at);

CREATE TABLE file_accesses (
    id bigint PRIMARY KEY,
    user_id bigint NOT NULL,
    path text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON file_accesses (created_at);

CREATE TABLE idempotency_keys (
    key text PRIMARY KEY,
    user_id bigint NOT NULL,
    response jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON idempotency_keys (created_at);

CREATE TABLE logins (
    id bigint PRIMARY KEY,
    user_id bigint NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON logins (expires_at);

CREATE TABLE oauth_states (LIKE logins INCLUDING ALL);
CREATE TABLE tickets (LIKE logins INCLUDING ALL);
CREATE TABLE mfa_challenges (LIKE logins INCLUDING ALL);
CREATE TABLE failed_logins (LIKE logins INCLUDING ALL);
