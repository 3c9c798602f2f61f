-- A job of pg_cron has no planner.

CREATE OR REPLACE FUNCTION retention._assert_cron_can_tick()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE feature_not_supported USING
        MESSAGE = 'pg_cron cannot run the managed form, whose planner is in the command',
        HINT = 'Run "pg-retention maintain" every minute, or keep "pg-retention maintain --loop" running.';
END
$$;

-- We have made no job there: a count is 0, and an id is NULL.
CREATE OR REPLACE FUNCTION retention._ask_cron_in(home text, query text)
RETURNS bigint
LANGUAGE sql
AS $$ SELECT 0::bigint WHERE starts_with(query, 'SELECT count(') $$;
