-- The hold gate. Whatever changes holds, declarations or pauses closes it until its transaction
-- ends; whatever destroys rows passes it first, and only then reads what binds it.
-- The advisory key is (0x72657465, 0): the first half spells "rete".

CREATE OR REPLACE FUNCTION retention._close_gate()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1919251557, 0);
    -- Negative if this transaction cannot see the one before it.
    PERFORM setval('retention._gate',
        pg_current_xact_id()::text::bigint * CASE WHEN retention._snapshot_is_stale() THEN -1 ELSE 1 END);
    -- A crash must not forget a hold whose commit was confirmed.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = local;
    END IF;
    IF NOT EXISTS (SELECT FROM retention._home) THEN
        BEGIN
            INSERT INTO retention._home (database_identity, timeline)
            VALUES (retention._database_identity(), retention._timeline());
        EXCEPTION WHEN unique_violation OR serialization_failure THEN
            NULL; -- It is there, but newer than our snapshot.
        END;
    END IF;
END
$$;

-- Transactions close the gate one after another, so whoever can see the last can see them all.
CREATE OR REPLACE FUNCTION retention._snapshot_is_stale()
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    mark constant bigint := (SELECT last_value FROM retention._gate);
    closer constant xid8 := abs(mark)::text::xid8;
BEGIN
    RETURN CASE
        WHEN NOT retention._has_one_snapshot() THEN false
        WHEN closer = pg_current_xact_id_if_assigned() THEN mark < 0
        ELSE NOT pg_visible_in_snapshot(closer, pg_current_snapshot())
    END;
END
$$;

CREATE OR REPLACE FUNCTION retention._assert_fresh_snapshot()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._snapshot_is_stale() THEN
        RAISE serialization_failure USING
            MESSAGE = 'holds or policies have changed since this transaction began',
            HINT = 'Run the transaction again.';
    END IF;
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
    PERFORM retention._assert_fresh_snapshot();
    RETURN true;
END
$$;
