-- One subject's share of a plan.
CREATE TYPE retention._candidate AS (
    subject_kind text,
    subject_id text,
    affected bigint,
    counts_from timestamptz,
    eligible_at timestamptz
);

CREATE TYPE retention.why_row AS (
    row_key text,
    policy text,
    action text,
    state text,
    expires_at timestamptz,
    reason text
);

CREATE TYPE retention.finding AS (severity text, target text, problem text, fix text);

-- While one of our own statements runs, its transaction has a row here, which is never committed.
-- Unlike a setting, it is nothing that the application could imitate to get past a guard.
CREATE TABLE retention._own_statement (
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    trigger_depth integer NOT NULL DEFAULT pg_trigger_depth()
);
CREATE INDEX _own_statement_xid ON retention._own_statement (xid);
SELECT pg_catalog.pg_extension_config_dump('retention._own_statement', '');

-- A guard asks at every DELETE whether any hold is active, however many have been released.
CREATE INDEX _hold_active ON retention._hold (hold_id) WHERE released_at IS null;
