ALTER TABLE retention._policy_state
-- Until its first purge, a policy falls behind from this moment. Unlike waits_from, nothing restarts it.
ADD COLUMN declared_at timestamptz NOT NULL DEFAULT clock_timestamp(),
-- When a purge that was due was last put off; see _put_off_due_purges().
ADD COLUMN put_off_at timestamptz;
UPDATE retention._policy_state SET declared_at = waits_from;

ALTER TABLE retention._pause ADD COLUMN paused_at timestamptz NOT NULL DEFAULT clock_timestamp();

ALTER TABLE retention._scheduler
ADD COLUMN previous_tick timestamptz,
-- Since when a rare job has been coming every minute; see routines/operate/catching_up.sql.
ADD COLUMN catching_up_since timestamptz,
-- When resume() last vouched for the server's clock.
ADD COLUMN clock_accepted_at timestamptz;

-- What one of status's statements found. `stalls` are places in the list that came with the statement.
CREATE TYPE retention._sampled AS (policy text, overdue_by interval, stalls integer []);

-- What a policy's tables say now, whatever its last run did.
CREATE TYPE retention._probe AS (
    policy text,
    overdue_by interval,
    is_exact boolean,
    stalls retention.finding [],
    -- Whether the sample has proved all that a check of the purge's own statements would.
    is_checked boolean,
    covered_until timestamptz,
    running_out boolean,
    is_broken boolean,
    problem text
);
