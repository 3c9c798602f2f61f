-- A run from beginning to end. The procedures commit, so they cannot be definers: all that a run
-- knows is kept in tables that its caller cannot write.

CREATE OR REPLACE FUNCTION retention._is_alive(run retention._run)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT run.finished_at IS NULL AND EXISTS (
        SELECT FROM pg_stat_get_activity(run.pid) AS a
        WHERE a.backend_start <= run.started_at
            AND (a.state = 'disabled' OR (a.state = 'active' AND a.query_start = run.statement_start)))
$$;

CREATE OR REPLACE FUNCTION retention._own_run(wanted bigint)
RETURNS retention._run
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    run retention._run;
BEGIN
    SELECT * INTO run FROM retention._run AS r
    WHERE r.run_id = wanted AND r.pid = pg_backend_pid() AND r.db_user = session_user AND r.finished_at IS NULL;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('run %s is not running in this session', wanted);
    END IF;
    RETURN run;
END
$$;

CREATE OR REPLACE FUNCTION retention._assert_may_purge(policies text[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    paused constant text := coalesce(retention._paused_because(NULL), (
        SELECT min(p.reason) FROM unnest(policies) AS n (name), retention._paused_because(n.name) AS p (reason)
        HAVING bool_and(p.reason IS NOT NULL)));
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING
            MESSAGE = 'a standby cannot purge', HINT = 'Connect to the primary. A plan or a dry run works here.';
    ELSIF paused IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('purging is paused: %s', paused),
            HINT = 'Call retention.resume() when it is safe to go on.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._begin_run(
    started_by text, policies text[], plan_id text, keep jsonb, approval text, actor text, policy_ref text,
    batch_size integer, max_duration text
)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    terms jsonb := retention._terms(NULL, keep, plan_id, policies);
    shortened constant text[] := ARRAY(SELECT jsonb_array_elements_text(terms -> 'shortened'));
    allowed interval;
    new_id bigint;
BEGIN
    PERFORM retention._assert_may_purge(policies);
    IF batch_size < 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'batch_size must be at least 1', HINT = 'Leave it out to size batches by time.';
    END IF;
    IF max_duration IS NOT NULL THEN
        allowed := (retention._ask('periods.normal_form',
            jsonb_build_object('text', max_duration, 'what', 'max_duration')) #>> '{}')::interval;
    END IF;
    IF shortened <> '{}' AND coalesce(btrim(approval), '') = '' THEN
        PERFORM retention._refuse_unapproved('this keep', ARRAY[format('it shortens policy "%s"', shortened[1])],
            retention._planned_total(policies, terms) - retention._planned_total(policies));
    END IF;
    IF started_by = 'maintain' THEN
        terms['waiting'] := to_jsonb(ARRAY(
            SELECT s.policy FROM retention._policy_state AS s
            WHERE s.waits_from + retention._setting('purge_interval')::interval > clock_timestamp()));
    END IF;
    PERFORM retention._trim_history();
    PERFORM retention._note_renames();
    PERFORM retention._sample_sizes();
    INSERT INTO retention._run (
        started_by, plan_id, terms, approval, actor, policy_ref, batch_size, deadline, statement_start)
    VALUES (
        started_by, terms ->> 'plan_id', terms, nullif(btrim(approval), ''),
        retention._required(coalesce(actor, retention._setting('actor')), 'actor',
            'Pass actor, or store one with retention.configure().'),
        retention._required(coalesce(policy_ref, retention._setting('policy_ref')), 'policy_ref',
            'Pass policy_ref, or store one with retention.configure().'),
        batch_size, clock_timestamp() + allowed,
        (SELECT a.query_start FROM pg_stat_get_activity(pg_backend_pid()) AS a))
    RETURNING run_id INTO new_id;
    INSERT INTO retention._stage (run_id, policy, position, follows)
    SELECT new_id, o.policy, o.place, o.follows FROM retention._in_order(policies) AS o;
    RETURN new_id;
END
$$;

-- Closes the run's record, reports it, and returns what failed.
CREATE OR REPLACE FUNCTION retention._finish_run(run_id bigint)
RETURNS text[]
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    run retention._run := retention._own_run(run_id);
    failures text[];
    unfinished text;
    line text;
BEGIN
    SELECT array_agg(format('policy "%s" %s: %s', s.policy, replace(s.outcome, 'broken', 'is broken'), s.problem)
            ORDER BY s.position) FILTER (WHERE s.outcome IN ('failed', 'broken')),
        min(coalesce(s.outcome, 'stopped')) FILTER (
            WHERE s.outcome IS NULL OR s.outcome IN ('stopped', 'deferred')
                OR (s.outcome = 'paused' AND s.stepped_at IS NOT NULL))
    INTO failures, unfinished FROM retention._stage AS s WHERE s.run_id = run.run_id;
    UPDATE retention._run AS r
    SET finished_at = clock_timestamp(), waiting_for = NULL,
        outcome = CASE WHEN failures IS NOT NULL THEN 'failed'
                       WHEN unfinished IS NOT NULL THEN 'stopped' ELSE 'done' END,
        stop_reason = CASE WHEN unfinished IS NOT NULL THEN coalesce(r.stop_reason, unfinished)
                           WHEN failures IS NOT NULL THEN 'a policy failed' ELSE 'nothing left to do' END
    WHERE r.run_id = run.run_id
    RETURNING * INTO run;
    PERFORM retention._forget_held_ids();
    FOR line IN
        SELECT format('%s: %s %s in %s', c.policy, c.action, retention._rows(c.affected), c.target)
        FROM retention._changes_of(run.run_id) AS c
        UNION ALL
        SELECT format('%s: %s, %s', s.policy, s.outcome, s.problem) FROM retention._stage AS s
        WHERE s.run_id = run.run_id AND s.problem IS NOT NULL
    LOOP
        RAISE NOTICE '%', line USING ERRCODE = 'RT101';
    END LOOP;
    RAISE NOTICE 'run % %: % changed in % s (%)', run.run_id, run.outcome,
        retention._rows((SELECT sum(s.affected) FROM retention._stage AS s WHERE s.run_id = run.run_id)::bigint),
        round(extract(epoch FROM run.finished_at - run.started_at), 2), run.stop_reason USING ERRCODE = 'RT101';
    RETURN failures;
END
$$;

CREATE OR REPLACE FUNCTION retention._changes_of(wanted bigint)
RETURNS TABLE (policy text, target text, action text, affected bigint)
LANGUAGE sql STABLE
AS $$
    SELECT a.policy, a.target, a.action, sum(a.affected)::bigint FROM retention._audit AS a WHERE a.run_id = wanted
    GROUP BY a.policy, a.target, a.action ORDER BY min(a.purged_at), a.action IN ('cascade', 'set_null'), a.target
$$;

CREATE OR REPLACE PROCEDURE retention._work(run_id bigint)
LANGUAGE plpgsql
AS $$
DECLARE
    pause interval;
    failures text[];
BEGIN
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        pause := retention._step(run_id);
        EXIT WHEN pause IS NULL;
        IF pause > '0' THEN
            -- No lock may be held while we sleep.
            COMMIT;
            PERFORM pg_catalog.pg_sleep_for(pause);
        END IF;
    END LOOP;
    failures := retention._finish_run(run_id);
    -- The record must outlive the error, which is all that pg_cron and scripts take for a failure.
    COMMIT;
    IF failures IS NOT NULL THEN
        RAISE SQLSTATE 'RT100' USING
            MESSAGE = pg_catalog.array_to_string(failures, '; '),
            DETAIL = 'The other policies ran, and what they committed stands.',
            HINT = 'See retention.status, mend the cause, and purge again.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention.last_run()
RETURNS jsonb
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT jsonb_build_object(
        'run_id', r.run_id, 'plan_id', r.plan_id,
        'outcome', coalesce(r.outcome, 'interrupted'), 'stop_reason', r.stop_reason,
        'policies', ARRAY(
            SELECT jsonb_build_object('policy', s.policy, 'outcome', coalesce(s.outcome, 'interrupted'),
                'problem', s.problem, 'affected', s.affected)
            FROM retention._stage AS s WHERE s.run_id = r.run_id ORDER BY s.position),
        'changes', ARRAY(SELECT to_jsonb(c) FROM retention._changes_of(r.run_id) AS c))
    FROM retention._run AS r
    WHERE r.pid = pg_backend_pid()
        AND r.started_at >= (SELECT a.backend_start FROM pg_stat_get_activity(pg_backend_pid()) AS a)
    ORDER BY r.run_id DESC LIMIT 1
$$;
COMMENT ON FUNCTION retention.last_run IS 'The outcome and the committed changes of this connection''s latest run.';
