-- The hold gate. Whatever changes holds, declarations or pauses closes it until its transaction
-- ends; whatever destroys rows passes it first, and only then reads what binds it.
-- The advisory key is (0x72657465, 0): the first half spells "rete".

CREATE OR REPLACE FUNCTION retention._close_gate()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1919251557, 0);
    -- Once a transaction is enough, and keeps a bulk load of holds linear.
    UPDATE retention._gate SET version = pg_current_xact_id()::text::bigint
    WHERE version <> pg_current_xact_id()::text::bigint;
    INSERT INTO retention._home (database_identity, timeline)
    SELECT retention._database_identity(), retention._timeline()
    WHERE NOT EXISTS (SELECT FROM retention._home);
END
$$;

-- For a batch, which runs in a transaction of its own.
CREATE OR REPLACE FUNCTION retention._pass_gate()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE invalid_transaction_state USING
            MESSAGE = 'a batch must run under READ COMMITTED',
            DETAIL = 'An older snapshot could miss a hold.';
    END IF;
    PERFORM pg_advisory_xact_lock_shared(1919251557, 0);
END
$$;

-- For code in the caller's transaction, whose isolation level is not ours to choose.
CREATE OR REPLACE FUNCTION retention._pass_gate_inline(wait boolean)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF wait THEN
        PERFORM pg_advisory_xact_lock_shared(1919251557, 0);
    ELSIF NOT pg_try_advisory_xact_lock_shared(1919251557, 0) THEN
        RETURN false;
    END IF;
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        -- Raises serialization_failure if the snapshot is older than the last hold.
        PERFORM FROM retention._gate FOR SHARE;
    END IF;
    RETURN true;
END
$$;
