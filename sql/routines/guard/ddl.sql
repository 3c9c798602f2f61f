-- The event triggers through which holds and guards follow the application's migrations.

-- The event triggers also fire while an install or an update has yet to define the other routines.
CREATE OR REPLACE FUNCTION retention._is_fully_defined()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT to_regproc('retention._note_renames_after') IS NOT NULL AND to_regproc('retention._tell_guards_of_hold') IS NOT NULL
$$;

-- Whether a change can concern a guard. An old snapshot may miss the first guard.
CREATE OR REPLACE FUNCTION retention._may_have_guards()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN retention._is_fully_defined() AND (retention._has_one_snapshot() OR EXISTS (
        SELECT FROM pg_depend AS d
        WHERE d.refclassid = 'pg_proc'::regclass AND d.refobjid = to_regproc('retention._guard')));
END
$$;

-- These commands reach a table only with CASCADE, or as a member. Our own drops of functions never say that.
CREATE OR REPLACE FUNCTION retention._cannot_change_tables(tag text)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    call_stack text;
    command text;
BEGIN
    IF tag NOT IN ('DROP FUNCTION', 'DROP ROUTINE', 'DROP COLLATION', 'DROP INDEX', 'DROP EXTENSION') THEN
        RETURN false;
    END IF;
    GET DIAGNOSTICS call_stack = PG_CONTEXT;
    command := retention._ddl_text();
    IF tag = 'DROP EXTENSION' THEN
        IF EXISTS (SELECT FROM retention._members_at_risk(tag, command)) THEN
            RETURN false;
        END IF;
    END IF;
    RETURN command !~* '\mcascade\M' OR retention._drops_index_concurrently()
        OR call_stack ~ 'retention\._(drop_old_checks|renew_runners)\(';
END
$$;

CREATE OR REPLACE FUNCTION retention._before_ddl()
RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
BEGIN
    PERFORM set_config('pg_retention.tables_at_risk', '', true);
    IF (TG_TAG ^@ 'DROP' OR TG_TAG IN ('ALTER TABLE', 'ALTER TYPE', 'ALTER DOMAIN')) AND retention._is_fully_defined() THEN
        PERFORM retention._remember_keys_before(TG_TAG);
    END IF;
    IF NOT retention._may_have_guards() THEN
        RETURN;
    ELSIF retention._cannot_change_tables(TG_TAG) THEN
        RETURN;
    END IF;
    IF NOT retention._is_restoring()
        AND EXISTS (SELECT FROM retention._guard_name AS n WHERE n.home <> (SELECT retention._database_identity())) THEN
        PERFORM retention._renumber_names();
    END IF;
    IF TG_TAG = 'ALTER TABLE' OR TG_TAG ^@ 'DROP' THEN
        PERFORM retention._note_tables_at_risk(TG_TAG);
    END IF;
END
$$;

-- PostgreSQL does not pass statement triggers on to new partitions, a new key can add an owner, and a check
-- names tables, columns and types.
CREATE OR REPLACE FUNCTION retention._extend_guards()
RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
BEGIN
    IF TG_TAG ^@ 'ALTER' AND retention._is_fully_defined() THEN
        PERFORM retention._note_renames_after();
    END IF;
    -- The command may have dropped the last guard along with its table.
    IF current_setting('pg_retention.tables_at_risk', true) <> '' OR retention._may_have_guards() THEN
        PERFORM retention._follow_ddl(TG_TAG, ARRAY(
            SELECT c.objid FROM pg_event_trigger_ddl_commands() AS c
            WHERE c.classid = 'pg_class'::regclass AND c.schema_name NOT IN ('pg_temp', 'retention')))
        WHERE TG_TAG = 'DROP EXTENSION' AND current_setting('pg_retention.tables_at_risk', true) <> ''
            OR NOT retention._cannot_change_tables(TG_TAG);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._follow_ddl(tag text, altered oid[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    touched constant oid[] := altered
        || ARRAY(SELECT i.inhparent FROM pg_inherits AS i WHERE i.inhrelid = ANY (altered))
        || ARRAY(SELECT k.confrelid FROM pg_constraint AS k WHERE k.conrelid = ANY (altered) AND k.contype = 'f');
    concerned oid[];
BEGIN
    IF tag = 'ALTER TABLE' OR tag ^@ 'DROP' THEN
        PERFORM retention._refuse_loss_by_ddl();
    END IF;
    IF altered = '{}' AND tag IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA') THEN
        RETURN;
    ELSIF retention._is_restoring() THEN
        PERFORM retention._outdate_checks(ARRAY[0::oid]);
        RETURN;
    END IF;
    concerned := ARRAY(
        SELECT g.rel FROM retention._guarded_tables() AS g
        WHERE NOT EXISTS (
            SELECT FROM retention._guard_check AS c
            WHERE c.rel = g.rel AND CASE tag
                WHEN 'DROP TABLE'
                    THEN cardinality(c.tables) = (SELECT count(*) FROM pg_class WHERE oid = ANY (c.tables))
                ELSE tag IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA') AND NOT c.tables && touched END
                AND c.changes = retention._guard_changes(g.rel)));
    -- A table that has just taken a declared name is new to every check.
    IF EXISTS (SELECT FROM retention._guard_name AS n WHERE to_regclass(n.declared_table) = ANY (altered)
        AND n.table_oid <> ALL (altered)) THEN
        concerned := ARRAY(SELECT g.rel FROM retention._guarded_tables() AS g);
    END IF;
    IF concerned <> '{}' OR EXISTS (SELECT FROM retention._guard_name AS n WHERE n.table_oid = ANY (altered)) THEN
        PERFORM retention._follow_names();
    END IF;
    IF concerned <> '{}' THEN
        PERFORM retention._outdate_checks(concerned);
        IF altered <> '{}' THEN
            PERFORM retention._complete_guards(concerned);
        END IF;
    END IF;
END
$$;
