-- The part of the hold gate that the application passes; see holds/gate.sql.
--
-- A hold promises nothing until it has committed, so this part is closed only during the COMMIT. A transaction
-- that places a hold and stays open therefore delays no delete of other rows.

-- Returns how the caller has got through:
--
--   passed   in the ordinary way
--   placing  the same, while another transaction may be placing a hold
--   beside   only if it now looks up each of its ids, which a caller that `may_probe` expects to do
--   late     not yet; a caller that `may_be_late` keeps its rows for its COMMIT, as late.sql says
CREATE OR REPLACE FUNCTION retention._pass_guard_gate(
    may_probe boolean DEFAULT false, may_be_late boolean DEFAULT false
)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    own constant xid8 := pg_current_xact_id();
    has_passed boolean;
BEGIN
    IF may_be_late AND retention._gate_is_closed_by_another() THEN
        IF may_probe AND retention._pass_beside_holds() THEN
            RETURN 'beside';
        ELSIF retention._closer_stands_aside() THEN
            RETURN 'late';
        END IF;
    END IF;
    -- The first lock is this transaction's alone. A hold can wait on it without making anyone else queue.
    has_passed := pg_try_advisory_xact_lock(1919251570, (own::text::bigint % 2147483648)::integer);
    has_passed := pg_try_advisory_xact_lock_shared(1919251557, 2);
    WHILE NOT has_passed LOOP
        has_passed := retention._wait_at_guard_gate();
    END LOOP;
    IF retention._has_one_snapshot() THEN
        PERFORM retention._assert_fresh_snapshot('retention._guard_gate');
    END IF;
    RETURN CASE WHEN retention._gate_is_closed_by_another() THEN 'placing' ELSE 'passed' END;
END
$$;

CREATE OR REPLACE FUNCTION retention._gate_is_closed_by_another()
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    closer constant xid8 := abs(coalesce(pg_sequence_last_value('retention._gate'), 1))::text::xid8;
BEGIN
    RETURN closer <> pg_current_xact_id() AND NOT pg_visible_in_snapshot(closer, pg_current_snapshot());
END
$$;

-- A committing transaction that adds only holds on subjects says so with lock 4. A statement that looks up each of
-- its ids sees those holds already, so neither waits for the other. The next closer waits for lock 5 instead.
CREATE OR REPLACE FUNCTION retention._pass_beside_holds()
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF pg_try_advisory_xact_lock_shared(1919251557, 5) THEN
        IF NOT pg_try_advisory_xact_lock_shared(1919251557, 4) THEN
            RETURN true;
        END IF;
    END IF;
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN false;
END
$$;

-- A closer whose first try has failed says so with lock 6.
CREATE OR REPLACE FUNCTION retention._closer_stands_aside()
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock_shared(1919251557, 6) THEN
        RETURN true;
    END IF;
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN false;
END
$$;

-- The closer bounds this wait, and the application's own lock_timeout must not turn it into a failure. Only a closer
-- that has been prepared can stay for ever. What it declares cannot be read, so any row could be covered.
CREATE OR REPLACE FUNCTION retention._wait_at_guard_gate()
RETURNS boolean
LANGUAGE plpgsql
SET lock_timeout = '2s'
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1919251557, 2);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    IF EXISTS (
        SELECT FROM pg_locks AS l JOIN pg_database AS d ON d.oid = l.database AND d.datname = current_database()
        WHERE l.locktype = 'advisory' AND (l.classid, l.objid, l.objsubid) = (1919251557, 2, 2)
            AND l.mode = 'ExclusiveLock' AND l.pid IS NULL
    ) THEN
        RAISE lock_not_available USING
            MESSAGE = 'a prepared transaction may be about to put these rows on hold',
            HINT = 'Commit it or roll it back; see pg_prepared_xacts.';
    END IF;
    RETURN false;
END
$$;

CREATE OR REPLACE FUNCTION retention._try_to_close_guard_gate(milliseconds integer)
RETURNS boolean
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
BEGIN
    PERFORM set_config('lock_timeout', milliseconds::text, true);
    PERFORM pg_advisory_xact_lock(1919251557, 2);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END
$$;

-- Every guarded delete queues behind a closer that waits. So it waits only briefly, and then stands aside until those
-- in its way have ended. Those who come meanwhile pass only as they commit, so a later try has just that to wait for.
CREATE OR REPLACE FUNCTION retention._close_guard_gate()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    milliseconds integer := 50;
BEGIN
    -- The application cannot write to a table that has got a trigger until we end.
    IF current_setting('pg_retention.has_added_triggers', true) = 'on' AND current_setting('lock_timeout') = '0' THEN
        SET LOCAL lock_timeout = '2s';
    END IF;
    -- Tells a delete that is waiting to see whether our hold commits to give up; see _is_being_held().
    PERFORM pg_advisory_xact_lock(1919251557, 3);
    BEGIN
        -- Waits for those who passed beside the last closer. They only try for this lock, so none queues.
        PERFORM pg_advisory_xact_lock(1919251557, 5);
        RAISE SQLSTATE '@rolled_back@';
    EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
        PERFORM pg_advisory_xact_lock(1919251557, 4)
        WHERE current_setting('pg_retention.adds_more_than_ids', true) IS DISTINCT FROM 'on';
    END;
    WHILE NOT retention._try_to_close_guard_gate(milliseconds) LOOP
        PERFORM pg_advisory_xact_lock(1919251557, 6);
        PERFORM retention._wait_until_free(1919251570, l.objid::integer) FROM pg_locks AS l
        WHERE l.locktype = 'advisory' AND l.classid = 1919251570 AND l.objsubid = 2 AND l.mode = 'ExclusiveLock'
            AND l.database = (SELECT d.oid FROM pg_database AS d WHERE d.datname = current_database());
        milliseconds := least(milliseconds * 2, 800);
    END LOOP;
    PERFORM retention._note_closed('retention._guard_gate');
END
$$;

CREATE OR REPLACE FUNCTION retention._put_pending(held_kind text, id_key text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    place tid;
BEGIN
    INSERT INTO retention._pending_hold VALUES (held_kind, id_key) RETURNING ctid INTO place;
    DELETE FROM retention._pending_hold WHERE ctid = place;
END
$$;

-- A pending row with no kind sets off the deferred trigger below. One is enough for a transaction.
CREATE OR REPLACE FUNCTION retention._close_guard_gate_at_commit(adds_only_ids boolean DEFAULT false)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM set_config('pg_retention.adds_more_than_ids', 'on', true) WHERE NOT adds_only_ids;
    IF current_setting('pg_retention.closing_in', true) IS DISTINCT FROM pg_current_xact_id()::text THEN
        PERFORM set_config('pg_retention.closing_in', pg_current_xact_id()::text, true);
        SET CONSTRAINTS retention.close_guard_gate DEFERRED;
        PERFORM retention._put_pending('', '');
    END IF;
END
$$;

-- SET CONSTRAINTS fires a deferred trigger early, so this one defers itself again. Only a COMMIT then fires it a
-- second time in the same statement.
CREATE OR REPLACE FUNCTION retention._close_guard_gate_if_committing()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    this_statement constant text := retention._microseconds(statement_timestamp());
BEGIN
    IF NEW.id_key <> this_statement THEN
        SET CONSTRAINTS retention.close_guard_gate DEFERRED;
        PERFORM retention._put_pending('', this_statement);
    ELSE
        -- Planning is slow, so it must not be left until the gate is closed.
        PERFORM retention._renew_checks();
        PERFORM retention._close_guard_gate();
    END IF;
    RETURN NULL;
END
$$;

-- Whether an open transaction has placed a hold on this id, and has not rolled back after half a second.
CREATE OR REPLACE FUNCTION retention._is_being_held(held_kind text, id text)
RETURNS boolean
LANGUAGE plpgsql
SET lock_timeout = '25ms'
AS $$
BEGIN
    FOR attempt IN 1..20 LOOP
        BEGIN
            -- That transaction has reached its COMMIT, where it waits for ours.
            EXIT WHEN attempt > 1 AND NOT pg_try_advisory_xact_lock_shared(1919251557, 3);
            INSERT INTO retention._pending_hold VALUES (held_kind, md5(retention._id_key(id)));
            RAISE SQLSTATE '@rolled_back@';
        EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
            RETURN false;
        WHEN lock_not_available OR deadlock_detected THEN
            NULL;
        END;
    END LOOP;
    RETURN true;
END
$$;

-- Those held ids of a kind that could be spellings of `id`. The caller compares them in the id's type.
-- The role that runs a guard's check may call this.
CREATE OR REPLACE FUNCTION retention._held_like(held_kind text, type_name text, id text, is_placing boolean)
RETURNS text[]
LANGUAGE plpgsql STRICT SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    id_key constant text := retention._id_key(id);
    similar_hold bigint;
    spellings text[] := '{}';
BEGIN
    IF is_placing AND retention._is_being_held(held_kind, id) THEN
        RETURN ARRAY[id];
    END IF;
    FOR similar_hold IN
        SELECT h.hold_id FROM retention._hold AS h
        WHERE h.released_at IS NULL AND h.kind = held_kind AND retention._id_key(h.subject_id) IN (id_key, '')
        UNION ALL
        SELECT h.hold_id FROM retention._hold AS h
        WHERE h.released_at IS NULL AND h.kind = held_kind AND h.untrimmed_id IS NOT NULL
            AND retention._id_key(h.untrimmed_id) = id_key
    LOOP
        spellings := spellings || retention._spellings_of_hold(similar_hold, held_kind, type_name);
    END LOOP;
    RETURN spellings;
END
$$;

-- A plan made for one hold's id finds it by the primary key.
CREATE OR REPLACE FUNCTION retention._spellings_of_hold(hold_id bigint, held_kind text, type_name text)
RETURNS text[]
LANGUAGE sql STABLE
SET plan_cache_mode = force_custom_plan
AS $$
    SELECT retention._held_spellings(held_kind, type_name, jsonb_build_object('only_hold', hold_id))
$$;
