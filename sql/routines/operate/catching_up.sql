-- PostgreSQL tells autovacuum of dead rows only between calls, so no tick should purge for long. A pg_cron job that
-- comes rarely is therefore run every minute while its purge has work left, for at most maintain_duration.

-- The schedule of the job that has opened this session, if schedule() made it and it can be changed; else NULL.
CREATE OR REPLACE FUNCTION retention._rare_schedule()
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    wanted constant text := (retention._last_schedule()).after ->> 'cron';
BEGIN
    IF current_setting('application_name') <> 'pg_cron' OR (wanted <> '* * * * *') IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    RETURN CASE WHEN retention._job_like(wanted, NULL) IS NOT NULL THEN wanted END;
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RETURN NULL; -- pg_cron's database is out of our reach.
END
$$;

CREATE OR REPLACE FUNCTION retention._is_catching_up()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (SELECT FROM retention._scheduler AS s WHERE s.catching_up_since IS NOT NULL)
$$;

-- Called as a tick ends, with its run if it had one.
CREATE OR REPLACE FUNCTION retention._pace_job(finished_run bigint)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    cut_short constant timestamptz := (
        SELECT r.started_at FROM retention._run AS r
        WHERE r.run_id = finished_run AND r.started_by = 'maintain' AND r.stop_reason ^@ 'max_duration');
    since constant timestamptz := coalesce((SELECT s.catching_up_since FROM retention._scheduler AS s), cut_short);
    goes_on constant boolean := cut_short IS NOT NULL
        AND clock_timestamp() BETWEEN since AND since + retention._setting('maintain_duration')::interval;
    rare text;
BEGIN
    IF since IS NULL OR current_setting('application_name') <> 'pg_cron' THEN
        RETURN;
    END IF;
    rare := retention._rare_schedule();
    PERFORM retention._ask_cron(format('SELECT count(cron.alter_job(jobid, schedule => %L)) FROM %s AND schedule <> %1$L',
        CASE WHEN goes_on THEN '* * * * *' ELSE rare END, retention._our_jobs()))
    WHERE rare IS NOT NULL;
    UPDATE retention._scheduler SET catching_up_since = CASE WHEN goes_on AND rare IS NOT NULL THEN since END;
END
$$;
