-- What an erasure does to the rows that one subject finds in one table.
CREATE TABLE retention._erasure_rule (
    -- What runs and the audit call it, in the place of a policy's name.
    name text PRIMARY KEY,
    kind text NOT NULL,
    action text NOT NULL CHECK (action IN ('delete', 'clear', 'keep')),
    target text NOT NULL,
    target_oid oid NOT NULL,
    -- The one subject that it follows: the target's own, or else an owner's.
    subject_target text NOT NULL,
    id text NOT NULL,
    -- The arguments as they were written, and as the planner reads them.
    arguments jsonb NOT NULL,
    compiled jsonb NOT NULL,
    author name NOT NULL,
    search_path text NOT NULL,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE TABLE retention._erasure (
    request_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text NOT NULL,
    -- NULL once it has finished, where a subject of the kind has audit => false.
    subject_id text,
    -- The id with the spaces that were around it, in case a text column really has them.
    untrimmed_id text,
    id_digest bytea NOT NULL,
    state text NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'blocked', 'incomplete', 'done', 'cancelled')),
    problem text,
    -- True if what stayed may go at the very next try, such as a row that was locked.
    is_pressing boolean NOT NULL DEFAULT false,
    reason text NOT NULL,
    actor text NOT NULL,
    db_user name NOT NULL DEFAULT session_user,
    requested_at timestamptz NOT NULL,
    -- The end of its grace.
    starts_at timestamptz NOT NULL,
    due_at timestamptz NOT NULL,
    -- When its rows were last looked for.
    checked_at timestamptz,
    finished_at timestamptz,
    reopened_at timestamptz,
    cancel_reason text,
    cancelled_by text
);
CREATE UNIQUE INDEX _erasure_open ON retention._erasure (kind, id_digest) WHERE finished_at IS null;
CREATE INDEX _erasure_digest ON retention._erasure (id_digest);
CREATE INDEX _erasure_finished ON retention._erasure (finished_at);

-- The key of the digests. The first rule or request makes it.
CREATE TABLE retention._erasure_key (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    key bytea NOT NULL
);

SELECT pg_catalog.pg_extension_config_dump('retention._erasure_rule', '');
SELECT pg_catalog.pg_extension_config_dump('retention._erasure', '');
SELECT pg_catalog.pg_extension_config_dump('retention._erasure_request_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('retention._erasure_key', '');

CREATE TYPE retention.erasure_plan_row AS (
    target text,
    action text,
    affected bigint,
    held bigint,
    protected bigint,
    note text
);

-- For a stage of an erasure: its rule, in the shape of a policy. A key can imply one that is stored nowhere else.
ALTER TABLE retention._stage ADD COLUMN rule jsonb;

-- One subject and one table in which it finds rows. The planner's class OrderedRoute describes the fields.
CREATE TYPE retention._route AS (
    name text,
    target text,
    action text,
    id text,
    rule jsonb,
    implied_by text,
    is_reached boolean,
    is_taken_care_of boolean,
    waits_on text [],
    query jsonb,
    problem text
);

-- A requested id that still has rows, as a statement reports it, and as a request's share of one route.
CREATE TYPE retention._left_id AS (id_type text, id text, cause text);
CREATE TYPE retention._remainder AS (request_id bigint, route text, cause text);

-- What a rule would do to one table. The rows that would go or be overwritten are passed on to the next rule.
CREATE TYPE retention._erasure_count AS (
    target text,
    action text,
    affected bigint,
    held bigint,
    protected bigint,
    rels oid [],
    tids tid [],
    marks bigint []
);
