-- The hold gate. Whatever destroys rows passes it first, and only then reads what binds it. Whatever changes
-- that closes it, and so waits for those who have passed.
--
-- It has three parts, so that nobody waits for a change that does not concern them. Each is an advisory lock
-- (0x72657465, n), whose first half spells "rete", and a sequence with the last transaction to close it.
--
--   n  sequence     closed by                                        passed by
--   0  _gate        a change to holds, declarations or settings      batches and trims
--   1  _pause_gate  a pause                                          batches and trims
--   2  _guard_gate  a new reason to stay, during its COMMIT          the application's guarded deletes

CREATE OR REPLACE FUNCTION retention._close_gate()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._refuse_on_subscriber();
    PERFORM pg_advisory_xact_lock(1919251557, 0);
    PERFORM retention._note_closed('retention._gate');
    IF retention._has_citus() THEN
        PERFORM retention._settle_prepared_batches();
    END IF;
END
$$;

-- A pause waits for the open batch alone, and not for a hold that is waiting or has not committed.
CREATE OR REPLACE FUNCTION retention._close_gate_to_pause()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1919251557, 1);
    PERFORM retention._note_closed('retention._pause_gate');
END
$$;

CREATE OR REPLACE FUNCTION retention._note_closed(gate regclass)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    -- Negative if this transaction cannot see the one before it.
    PERFORM setval(gate,
        pg_current_xact_id()::text::bigint * CASE WHEN retention._snapshot_is_stale(gate) THEN -1 ELSE 1 END);
    -- A crash must not forget a hold whose commit was confirmed.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = local;
    END IF;
    -- Only the first declaration or pause makes a home. Rows that a restore loads close the third part alone.
    IF gate <> 'retention._guard_gate'::regclass AND NOT EXISTS (SELECT FROM retention._home) THEN
        BEGIN
            INSERT INTO retention._home (database_identity, timeline)
            VALUES (retention._database_identity(), retention._timeline());
        EXCEPTION WHEN unique_violation OR serialization_failure THEN
            NULL; -- It is there, but newer than our snapshot.
        END;
    END IF;
    IF retention._reached_at() IS NOT NULL AND NOT EXISTS (SELECT FROM retention._address) THEN
        PERFORM retention._note_address();
    END IF;
END
$$;

-- Transactions close a gate one after another, so whoever can see the last can see them all.
CREATE OR REPLACE FUNCTION retention._snapshot_is_stale(gate regclass)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    mark constant bigint := coalesce(pg_sequence_last_value(gate), 1);
    closer constant xid8 := abs(mark)::text::xid8;
BEGIN
    RETURN CASE
        WHEN NOT retention._has_one_snapshot() THEN false
        WHEN closer = pg_current_xact_id_if_assigned() THEN mark < 0
        ELSE NOT pg_visible_in_snapshot(closer, pg_current_snapshot())
    END;
END
$$;

CREATE OR REPLACE FUNCTION retention._assert_fresh_snapshot(gate regclass DEFAULT null)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._snapshot_is_stale(coalesce(gate, 'retention._gate')) THEN
        RAISE serialization_failure USING
            MESSAGE = 'holds or policies have changed since this transaction began',
            HINT = 'Run the transaction again.';
    END IF;
END
$$;

-- Returns once nobody has this advisory lock exclusively, and does not keep it.
CREATE OR REPLACE FUNCTION retention._wait_until_free(class integer, id integer)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(class, id);
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN;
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
    -- It never keeps one part while it waits for the other, since one transaction may close both.
    LOOP
        BEGIN
            PERFORM pg_advisory_xact_lock_shared(1919251557, 0);
            EXIT WHEN pg_try_advisory_xact_lock_shared(1919251557, 1);
            RAISE SQLSTATE '@rolled_back@';
        EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
            PERFORM retention._wait_until_free(1919251557, 1);
        END;
    END LOOP;
END
$$;

-- For a trim, which runs in the caller's transaction at the caller's isolation level. It does not wait.
CREATE OR REPLACE FUNCTION retention._pass_gate_inline()
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT (pg_try_advisory_xact_lock_shared(1919251557, 0) AND pg_try_advisory_xact_lock_shared(1919251557, 1)) THEN
        RETURN false;
    END IF;
    PERFORM retention._assert_fresh_snapshot();
    PERFORM retention._assert_fresh_snapshot('retention._pause_gate');
    RETURN true;
END
$$;
