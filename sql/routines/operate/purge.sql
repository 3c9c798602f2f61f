CREATE OR REPLACE FUNCTION retention._dry_run(policies text[], plan_id text, keep jsonb)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    params constant jsonb := retention._run_parameters(NULL, keep, plan_id, policies);
    p retention.plan_row;
BEGIN
    FOR p IN SELECT * FROM retention._plan(params, policies) LOOP
        RAISE NOTICE '%: %', p.policy, concat_ws('; ',
            CASE WHEN p.affected IS NOT NULL
                THEN format('would %s %s in %s', p.action, retention._rows(p.affected), p.target) END,
            nullif(p.held, 0) || ' held', nullif(p.protected, 0) || ' protected',
            nullif(p.no_clock, 0) || ' with no clock', p.note);
    END LOOP;
    RAISE NOTICE 'dry run of plan %: nothing was changed', params ->> 'plan_id';
END
$$;

CREATE OR REPLACE PROCEDURE retention.purge(
    confirm boolean DEFAULT false, dry_run boolean DEFAULT false, actor text DEFAULT null, policy_ref text DEFAULT null,
    policies text[] DEFAULT null, plan_id text DEFAULT null, keep jsonb DEFAULT null, approval text DEFAULT null,
    batch_size integer DEFAULT null, max_duration text DEFAULT null, call_id uuid DEFAULT null
)
LANGUAGE plpgsql
AS $$
DECLARE
    run_id bigint;
BEGIN
    IF (confirm IS TRUE) = (dry_run IS TRUE) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'purge needs exactly one of dry_run and confirm',
            HINT = 'Pass dry_run => true to see what would go, or confirm => true to remove it.';
    ELSIF dry_run THEN
        PERFORM retention._dry_run(policies, plan_id, keep);
        RETURN;
    END IF;
    CALL retention._assert_can_commit();
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    run_id := retention._begin_run('purge', policies, plan_id, keep, approval, actor, policy_ref, batch_size,
        max_duration, call_id);
    CALL retention._work(run_id);
END
$$;
COMMENT ON PROCEDURE retention.purge IS
'Removes what has expired and is not held, a batch to a transaction, with its audit. Needs dry_run or confirm.';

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
    batch_size integer, max_duration text, call_id uuid DEFAULT null
)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    -- A run that only erases has no policies, but a purge that names none is a mistake.
    params jsonb := retention._run_parameters(
        NULL, keep, plan_id, CASE WHEN started_by = 'purge' OR policies <> '{}' THEN policies END);
    shortened constant text[] := ARRAY(SELECT jsonb_array_elements_text(params -> 'shortened'));
    allowed interval;
    new_id bigint;
BEGIN
    PERFORM retention._assert_may_purge(policies) WHERE started_by <> 'restore' OR pg_is_in_recovery();
    PERFORM retention._check_clock();
    IF batch_size < 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'batch_size must be at least 1', HINT = 'Leave it out to size batches by time.';
    END IF;
    IF max_duration IS NOT NULL THEN
        allowed := (retention._ask('run.normal_period',
            jsonb_build_object('text', max_duration, 'what', 'max_duration')) #>> '{}')::interval;
    END IF;
    IF shortened <> '{}' AND coalesce(btrim(approval), '') = '' THEN
        PERFORM retention._refuse_unapproved('this keep', ARRAY[format('it shortens policy "%s"', shortened[1])],
            retention._planned_total(policies, params) - retention._planned_total(policies));
    END IF;
    IF started_by = 'maintain' THEN
        params['waiting'] := to_jsonb(ARRAY(
            SELECT s.policy FROM retention._policy_state AS s
            WHERE s.waits_from + retention._setting('purge_interval')::interval > clock_timestamp()));
    END IF;
    PERFORM retention._trim_history();
    -- If that fails, so will the first batch, with the cause.
    PERFORM retention._write_queued_log() WHERE pg_relation_size('retention._log_queue') > 0;
    PERFORM retention._note_renames();
    PERFORM retention._review_covering_keys();
    PERFORM retention._follow_archive_tables();
    PERFORM retention._sample_sizes();
    INSERT INTO retention._run (
        started_by, plan_id, terms, approval, actor, policy_ref, batch_size, deadline, call_id, statement_start)
    VALUES (
        started_by, params ->> 'plan_id', params, nullif(btrim(approval), ''),
        retention._required(coalesce(actor, retention._setting('actor')), 'actor',
            'Pass actor, or store one with retention.configure().'),
        retention._required(coalesce(policy_ref, retention._setting('policy_ref')), 'policy_ref',
            'Pass policy_ref, or store one with retention.configure().'),
        batch_size, clock_timestamp() + allowed, call_id,
        (SELECT a.query_start FROM pg_stat_get_activity(pg_backend_pid()) AS a))
    RETURNING run_id INTO new_id;
    INSERT INTO retention._stage (run_id, policy, position, follows)
    -- A policy that used up statement_timeout goes last and is not waited for, or it would starve the others.
    WITH stage AS (
        SELECT o.*, s.timed_out_at FROM retention._in_order(policies) AS o
        LEFT JOIN retention._policy_state AS s ON s.policy = o.policy)
    SELECT new_id, s.policy, row_number() OVER (ORDER BY s.timed_out_at NULLS FIRST, s.place), ARRAY(
        SELECT f.name FROM unnest(s.follows) AS f (name)
        WHERE f.name <> ALL (ARRAY(SELECT late.policy FROM stage AS late WHERE late.timed_out_at IS NOT NULL)))
    FROM stage AS s;
    RETURN new_id;
END
$$;
