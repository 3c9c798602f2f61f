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
