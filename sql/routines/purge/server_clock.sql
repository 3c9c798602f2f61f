-- Every cutoff comes from the server's clock, so a clock that has jumped ahead would expire live rows.

-- NULL for a stored time that lies in the future, since a wrong clock wrote it.
CREATE OR REPLACE FUNCTION retention._unless_future(moment timestamptz)
RETURNS timestamptz
LANGUAGE sql
AS $$
    -- A time service may set the clock back by a little.
    SELECT CASE WHEN moment <= clock_timestamp() + interval '1 minute' THEN moment END
$$;

-- Why the clock cannot be trusted; NULL if it can.
CREATE OR REPLACE FUNCTION retention._clock_doubt(is_tick boolean)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    -- Room for a monthly tick, and for a yearly purge by hand.
    longest_tick_gap constant interval := greatest('35 days', 2 * retention._setting('purge_interval')::interval);
    longest_manual_gap constant interval := greatest('400 days', longest_tick_gap);
    scheduler retention._scheduler;
    last_seen timestamptz;
    is_ticking boolean;
BEGIN
    SELECT * INTO scheduler FROM retention._scheduler;
    last_seen := greatest(scheduler.last_tick, scheduler.clock_accepted_at);
    IF last_seen >= clock_timestamp() - longest_tick_gap THEN
        RETURN NULL;
    END IF;
    last_seen := greatest(last_seen, (
        SELECT r.started_at FROM retention._run AS r
        WHERE retention._unless_future(r.started_at) IS NOT NULL ORDER BY r.run_id DESC LIMIT 1));
    is_ticking := coalesce(scheduler.last_tick >= last_seen - longest_tick_gap, false) AND NOT EXISTS (
        SELECT FROM retention._history AS h
        WHERE h.object = 'schedule' AND h.change = 'unscheduled' AND h.changed_at > scheduler.last_tick);
    -- A deployment may declare under a wrong clock too, so declarations count only where there are no ticks.
    IF NOT is_ticking THEN
        last_seen := greatest(last_seen, (
            SELECT h.changed_at FROM retention._history AS h
            WHERE h.object IN ('policy', 'schedule') AND retention._unless_future(h.changed_at) IS NOT NULL
            ORDER BY h.change_id DESC LIMIT 1));
    END IF;
    IF last_seen < clock_timestamp()
        - (CASE WHEN is_tick OR is_ticking THEN longest_tick_gap ELSE longest_manual_gap END) THEN
        RETURN format('the server''s clock may be wrong: it went from %s to %s with nothing in between',
            to_char(last_seen AT TIME ZONE 'UTC', 'YYYY-MM-DD'),
            to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYY-MM-DD'));
    END IF;
    RETURN NULL;
END
$$;

-- Called as a run begins.
CREATE OR REPLACE FUNCTION retention._check_clock()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    doubt constant text := retention._clock_doubt(is_tick => false);
BEGIN
    IF doubt IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = doubt,
            DETAIL = 'Under a clock that is ahead, live rows look expired. Nothing was removed.',
            HINT = 'Check SELECT now(). If that time is right, call retention.resume() and purge again.';
    END IF;
    PERFORM retention._forget_future_times();
END
$$;

-- Mends the stored times that a wrong clock put in the future. They would look newer than every true time, and
-- would be believed once the real clock had reached them.
CREATE OR REPLACE FUNCTION retention._forget_future_times()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    UPDATE retention._policy_state AS s
    SET declared_at = least(s.declared_at, clock_timestamp()),
        waits_from = coalesce(retention._unless_future(s.waits_from), least(s.declared_at, clock_timestamp())),
        last_success = retention._unless_future(s.last_success),
        last_attempt = retention._unless_future(s.last_attempt),
        timed_out_at = retention._unless_future(s.timed_out_at),
        put_off_at = retention._unless_future(s.put_off_at),
        progress = NULL
    WHERE s.policy IN (
        SELECT x.policy FROM retention._policy_state AS x
        WHERE retention._unless_future(
            greatest(x.declared_at, x.waits_from, x.last_success, x.last_attempt, x.put_off_at)) IS NULL
        FOR UPDATE SKIP LOCKED);
    UPDATE retention._scheduler AS s
    SET last_tick = retention._unless_future(s.last_tick), clock_accepted_at = clock_timestamp(),
        audit_waits_from = retention._unless_future(s.audit_waits_from)
    WHERE s.only_row IN (
        SELECT x.only_row FROM retention._scheduler AS x
        WHERE retention._unless_future(greatest(x.last_tick, x.clock_accepted_at, x.audit_waits_from, now())) IS NULL
        FOR UPDATE SKIP LOCKED);
END
$$;

-- A person has vouched for the present time. The caller has closed the gate.
CREATE OR REPLACE FUNCTION retention._accept_clock()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._clock_doubt(is_tick => true) IS NOT NULL THEN
        RAISE WARNING 'the server''s time, %, is accepted after a long gap', date_trunc('minute', clock_timestamp())
            USING HINT = 'If it is wrong, call retention.pause() at once.';
        PERFORM retention._restart_all_intervals();
    END IF;
    INSERT INTO retention._scheduler (clock_accepted_at) VALUES (clock_timestamp())
    ON CONFLICT (only_row) DO UPDATE SET clock_accepted_at = excluded.clock_accepted_at;
END
$$;
