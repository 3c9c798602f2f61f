-- Keeping guards complete and their checks up to date, as holds and declarations change.

CREATE OR REPLACE FUNCTION retention._guarded_tables()
RETURNS TABLE (rel oid, author name)
LANGUAGE sql STABLE
AS $$
    SELECT g.root, (retention._trigger_arguments(g.tgargs))[1]::name FROM (
        SELECT DISTINCT ON (1) retention._root(t.tgrelid) AS root, t.tgargs FROM pg_trigger AS t
        WHERE t.tgfoid = to_regproc('retention._guard') ORDER BY 1, t.tgrelid <> retention._root(t.tgrelid), t.tgname
    ) AS g
$$;

-- Whether this transaction closed the gate after one that its snapshot cannot see. It then plans nothing, since the
-- result would be out of date, and reads no changes, since under SERIALIZABLE that could make a hold fail.
CREATE OR REPLACE FUNCTION retention._queued_behind_another()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT (pg_sequence_last_value('retention._gate') = -pg_current_xact_id_if_assigned()::text::bigint) IS TRUE
$$;

-- Outdates the checks of these guarded tables. They are planned again when the transaction commits.
CREATE OR REPLACE FUNCTION retention._outdate_checks(guarded oid[])
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    BEGIN
        DELETE FROM retention._guard_change AS c WHERE c.ctid = ANY (ARRAY(
            SELECT old.ctid FROM retention._guard_change AS old WHERE old.rel = ANY (guarded) FOR UPDATE SKIP LOCKED))
            AND NOT retention._queued_behind_another();
    EXCEPTION WHEN serialization_failure THEN
        NULL; -- The next change removes them.
    END;
    SET CONSTRAINTS retention.renew_check DEFERRED;
    INSERT INTO retention._guard_change (rel) SELECT DISTINCT unnest(guarded);
END
$$;

-- Plans the checks that are missing or out of date. One that fails here is planned by the delete that needs it.
CREATE OR REPLACE FUNCTION retention._renew_checks(only_table oid DEFAULT null)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
SET jit = off
AS $$
DECLARE
    guarded record;
BEGIN
    IF retention._queued_behind_another() OR retention._is_restoring() THEN
        RETURN;
    END IF;
    PERFORM retention._bound_lock_waits();
    FOR guarded IN
        SELECT * FROM retention._guarded_tables() AS g
        WHERE g.rel = coalesce(only_table, g.rel) AND NOT EXISTS (
            SELECT FROM retention._guard_check AS c WHERE c.rel = g.rel AND c.changes = retention._guard_changes(g.rel)
                AND NOT (c.is_refitted AND retention._has_planner()))
    LOOP
        BEGIN
            PERFORM retention._warn_of_problem(retention._renew_check(guarded.rel, guarded.author));
        EXCEPTION WHEN lock_not_available OR transaction_rollback THEN
            NULL;
        WHEN OTHERS THEN
            RAISE WARNING 'the guard of % could not be planned: %', guarded.rel::regclass, SQLERRM;
        END;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._warn_of_problem(planned retention._guard_check)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF planned.problem IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('the guard of %s will refuse all rows that could have to stay', planned.rel::regclass),
            DETAIL = format('The cause is: %s.', planned.problem),
            HINT = 'Declare the subject, link or minimum again, or call retention.guard() again.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._renew_check_at_commit()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
BEGIN
    PERFORM retention._refuse_lost_keys();
    IF retention._queued_behind_another() THEN
        RETURN NULL;
    ELSIF NEW.change_id = ANY (retention._guard_changes(NEW.rel)) THEN
        PERFORM retention._renew_checks(nullif(NEW.rel, 0));
    END IF;
    RETURN NULL;
END
$$;

-- For a tick. It plans what was only refitted or had a problem, and what changed with no event trigger to tell of it.
CREATE OR REPLACE FUNCTION retention._tend_guards()
RETURNS void
LANGUAGE plpgsql
SET jit = off
AS $$
DECLARE
    due oid[];
BEGIN
    -- The query below is slow to plan, and every tick has a new connection.
    IF NOT retention._may_have_guards() THEN
        RETURN;
    END IF;
    due := ARRAY(
        SELECT g.rel FROM retention._guarded_tables() AS g
        WHERE NOT EXISTS (
            SELECT FROM retention._guard_check AS c
            WHERE c.rel = g.rel AND retention._is_current(c.rel, c.changes, c.owners, c.catalog_mark)
                AND NOT c.is_refitted AND c.problem IS NULL AND c.relies_on = retention._definitions_near(c.owners)
                AND c.definitions_mark = retention._definitions_mark(c.relies_on)
                -- A statement that finds its role gone is refused, and so stores nothing that would tell of it.
                AND retention._has_runner(c.plan #>> '{context,role}')
                AND has_table_privilege(to_regrole(quote_ident(c.plan #>> '{context,role}')), c.rel, 'SELECT')
                AND (retention._has_event_triggers() OR c.tables @> retention._tables_around(g.rel))));
    -- In a restored database that waits for resume(), which warns of the tables that it cannot find.
    IF due <> '{}' AND retention._oids_are_ours() AND retention._start_watching() THEN
        PERFORM retention._complete_guards(due);
        PERFORM retention._outdate_checks(due);
    END IF;
END
$$;

-- For an update of the extension and for a restored database. The planning is left to the COMMIT, so that the
-- functions that it makes do not become members of the extension.
CREATE OR REPLACE FUNCTION retention._review_guards()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    guarded constant oid[] := ARRAY(SELECT g.rel FROM retention._guarded_tables() AS g);
BEGIN
    -- 0.1.0 made this one beside the extension, and its dumps bring it along.
    IF EXISTS (SELECT FROM pg_event_trigger AS e WHERE e.evtname = 'pg_retention_guard') THEN
        DROP EVENT TRIGGER pg_retention_guard;
    END IF;
    IF guarded <> '{}' THEN
        PERFORM retention._follow_names();
        PERFORM retention._complete_guards(guarded);
        PERFORM retention._outdate_checks(guarded);
    END IF;
END
$$;

-- The trigger on every table that says which rows are covered. Its arguments name the columns with table OIDs.
CREATE OR REPLACE FUNCTION retention._tell_guards()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    named oid[];
BEGIN
    IF current_setting('pg_retention.is_copying', true) = 'on' OR NOT retention._may_have_guards() THEN
        RETURN NULL;
    END IF;
    IF retention._queued_behind_another() OR retention._subscription() IS NOT NULL OR retention._is_restoring() THEN
        -- An old snapshot cannot see every guard, a publisher's OIDs mean nothing here, and a restore brings the
        -- triggers itself.
        PERFORM retention._outdate_checks(ARRAY[0::oid]);
    ELSIF EXISTS (SELECT FROM retention._guarded_tables()) THEN
        named := ARRAY(
            SELECT (r.fields ->> a.name)::oid
            FROM unnest(ARRAY[to_jsonb(OLD), to_jsonb(NEW)]) AS r (fields), unnest(TG_ARGV) AS a (name));
        -- A subject also reaches the tables whose keys lead to it, though it may own none of their rows.
        IF TG_TABLE_NAME = '_subject' THEN
            SELECT retention._closure(named, array_agg(retention._root(k.confrelid)), array_agg(retention._root(k.conrelid)))
            INTO named FROM pg_constraint AS k WHERE k.contype = 'f' AND k.conparentid = 0;
        END IF;
        PERFORM retention._follow_names();
        PERFORM retention._complete_guards(named);
        PERFORM retention._outdate_checks(ARRAY(
            SELECT g.rel FROM retention._guarded_tables() AS g
            WHERE NOT EXISTS (SELECT FROM retention._guard_check AS c WHERE c.rel = g.rel AND NOT c.tables && named)
                OR NOT retention._oids_are_ours() OR retention._tables_around(g.rel) && named));
    END IF;
    PERFORM retention._close_guard_gate_at_commit();
    RETURN NULL;
END
$$;

-- A subject's hold needs no new check. Guards refuse its id from now on, though it has not committed.
CREATE OR REPLACE FUNCTION retention._tell_guards_of_hold()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
BEGIN
    IF retention._may_have_guards() THEN
        PERFORM retention._put_pending(NEW.kind, md5(retention._id_key(NEW.subject_id)));
        PERFORM retention._close_guard_gate_at_commit(adds_only_ids => true);
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER tell_guards AFTER INSERT OR UPDATE OR DELETE ON retention._minimum
FOR EACH ROW EXECUTE FUNCTION retention._tell_guards('target_oid');
CREATE OR REPLACE TRIGGER tell_guards AFTER INSERT OR UPDATE OR DELETE ON retention._subject
FOR EACH ROW EXECUTE FUNCTION retention._tell_guards('target_oid');
CREATE OR REPLACE TRIGGER tell_guards AFTER INSERT OR UPDATE OR DELETE ON retention._link
FOR EACH ROW EXECUTE FUNCTION retention._tell_guards('parent_oid', 'child_oid');
CREATE OR REPLACE TRIGGER tell_guards AFTER INSERT OR UPDATE ON retention._hold
FOR EACH ROW WHEN (new.kind IS null) EXECUTE FUNCTION retention._tell_guards('target_oid');
CREATE OR REPLACE TRIGGER tell_guards_of_hold AFTER INSERT ON retention._hold
FOR EACH ROW WHEN (new.kind IS NOT null) EXECUTE FUNCTION retention._tell_guards_of_hold();

DO $$
DECLARE
    ours record;
BEGIN
    -- A constraint trigger cannot be replaced.
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'retention._pending_hold'::regclass) THEN
        CREATE CONSTRAINT TRIGGER close_guard_gate AFTER INSERT ON retention._pending_hold
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (new.kind = '')
        EXECUTE FUNCTION retention._close_guard_gate_if_committing();
        CREATE CONSTRAINT TRIGGER renew_check AFTER INSERT ON retention._guard_change
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (new.needs_planning)
        EXECUTE FUNCTION retention._renew_check_at_commit();
    END IF;
    -- A hold must bind whatever the session's replication role.
    FOR ours IN
        SELECT g.tgrelid::regclass AS rel, g.tgname FROM pg_trigger AS g
        WHERE g.tgfoid IN ('retention._tell_guards'::regproc, 'retention._close_guard_gate_if_committing'::regproc,
            'retention._tell_guards_of_hold'::regproc, 'retention._renew_check_at_commit'::regproc,
            'retention._check_late_rows_if_committing'::regproc)
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', ours.rel, ours.tgname);
    END LOOP;
END
$$;
