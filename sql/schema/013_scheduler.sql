ALTER TABLE retention._policy_state
-- Until its first purge, a policy falls behind from this moment. Unlike waits_from, nothing restarts it.
ADD COLUMN declared_at timestamptz NOT NULL DEFAULT clock_timestamp(),
-- When a purge that was due was last put off; see _put_off_due_purges().
ADD COLUMN put_off_at timestamptz;
UPDATE retention._policy_state SET declared_at = waits_from;

ALTER TABLE retention._pause ADD COLUMN paused_at timestamptz NOT NULL DEFAULT clock_timestamp();

-- When resume() last vouched for the server's clock.
ALTER TABLE retention._scheduler ADD COLUMN clock_accepted_at timestamptz;
