-- What kind of transaction the caller is in.

CREATE OR REPLACE FUNCTION retention._has_one_snapshot()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
$$;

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
