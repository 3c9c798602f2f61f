-- How PostgreSQL words its refusal to commit inside a function, in the session's language.
CREATE OR REPLACE FUNCTION retention._atomic_commit_error()
RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    EXECUTE 'DO ''BEGIN COMMIT; END''';
    RETURN NULL;
EXCEPTION WHEN invalid_transaction_termination THEN
    RETURN SQLERRM;
END
$$;

CREATE OR REPLACE PROCEDURE retention._assert_can_commit()
LANGUAGE plpgsql
AS $$
BEGIN
    -- Under a handler this always fails, but in other words if it could not have worked anyway.
    PERFORM 'PRAGMA:disable:check';
    COMMIT;
EXCEPTION WHEN invalid_transaction_termination THEN
    IF SQLERRM = retention._atomic_commit_error() THEN
        RAISE invalid_transaction_termination USING
            MESSAGE = 'this call commits as it goes, so it cannot run inside a transaction block',
            DETAIL = 'BEGIN, a function, and several statements sent as one string each make one. Nothing was changed.',
            HINT = 'Send the CALL by itself, with autocommit on.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._dry_run(policies text[], plan_id text, keep jsonb)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    terms constant jsonb := retention._terms(NULL, keep, plan_id, policies);
    p retention.plan_row;
BEGIN
    FOR p IN SELECT * FROM retention._plan(terms, policies) LOOP
        RAISE NOTICE '%: %', p.policy, concat_ws('; ',
            CASE WHEN p.affected IS NOT NULL
                THEN format('would %s %s in %s', p.action, retention._rows(p.affected), p.target) END,
            nullif(p.held, 0) || ' held', nullif(p.protected, 0) || ' protected',
            nullif(p.no_clock, 0) || ' with no clock', p.note);
    END LOOP;
    RAISE NOTICE 'dry run of plan %: nothing was changed', terms ->> 'plan_id';
END
$$;

CREATE OR REPLACE PROCEDURE retention.purge(
    confirm boolean DEFAULT false, dry_run boolean DEFAULT false, actor text DEFAULT null, policy_ref text DEFAULT null,
    policies text[] DEFAULT null, plan_id text DEFAULT null, keep jsonb DEFAULT null, approval text DEFAULT null,
    batch_size integer DEFAULT null, max_duration text DEFAULT null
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
        max_duration);
    CALL retention._work(run_id);
END
$$;
COMMENT ON PROCEDURE retention.purge IS
'Removes what has expired and is not held, a batch to a transaction, with its audit. Needs dry_run or confirm.';
