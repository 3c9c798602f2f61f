-- A framework that journals operations. Only deferred operations have a row in `operations`, so
-- the other tables have no foreign key to it.

CREATE TABLE operations (
    operation_id uuid PRIMARY KEY,
    status text NOT NULL CHECK (status IN ('queued', 'running', 'succeeded', 'failed')),
    payload jsonb,
    context jsonb,
    payload_cleared_at timestamptz,
    finished_at timestamptz
);
CREATE INDEX ON operations (finished_at);

CREATE TABLE journal (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    operation_id uuid NOT NULL,
    event text NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON journal (operation_id);
CREATE INDEX ON journal (recorded_at);

CREATE TABLE outcomes (
    operation_id uuid PRIMARY KEY,
    outcome jsonb NOT NULL,
    completed_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON outcomes (completed_at);

CREATE TABLE dead_letters (
    operation_id uuid PRIMARY KEY,
    error text NOT NULL,
    moved_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON dead_letters (moved_at);

CREATE TABLE idempotency_records (
    key text PRIMARY KEY,
    operation_id uuid NOT NULL,
    status text NOT NULL CHECK (status IN ('pending', 'finished')),
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON idempotency_records (operation_id);
CREATE INDEX ON idempotency_records (created_at);
