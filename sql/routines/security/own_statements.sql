-- Our own statements have been judged already, and a guard lets them pass. Returns whether it marked one.
CREATE OR REPLACE FUNCTION retention._begin_own_statement()
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    -- Under SERIALIZABLE, the marks of two transactions would conflict.
    IF current_setting('transaction_read_only')::boolean OR retention._has_one_snapshot() OR NOT EXISTS (
        SELECT FROM pg_depend AS d
        WHERE d.refclassid = 'pg_proc'::regclass AND d.refobjid = 'retention._guard'::regproc
    ) THEN
        RETURN false;
    END IF;
    INSERT INTO retention._own_statement DEFAULT VALUES;
    RETURN true;
END
$$;

CREATE OR REPLACE FUNCTION retention._end_own_statement()
RETURNS void
LANGUAGE sql
AS $$
    DELETE FROM retention._own_statement WHERE xid = pg_current_xact_id() AND trigger_depth = pg_trigger_depth()
$$;

-- What a user's trigger does in turn is one level deeper, and is checked.
CREATE OR REPLACE FUNCTION retention._is_own_statement()
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._has_one_snapshot() THEN
        RETURN false;
    END IF;
    RETURN EXISTS (
        SELECT FROM retention._own_statement AS s
        WHERE s.xid = pg_current_xact_id() AND s.trigger_depth = pg_trigger_depth() - 1);
END
$$;
