-- The event triggers through which guards follow the application's migrations.

-- The event triggers exist while any guard does.
CREATE OR REPLACE FUNCTION retention._watch_ddl()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    tags constant text :=
        '''CREATE TABLE'', ''ALTER TABLE'', ''DROP TABLE'', ''CREATE SCHEMA'', ''ALTER SCHEMA'', ''DROP SCHEMA'', '
        '''ALTER TYPE'', ''DROP TYPE'', ''ALTER DOMAIN'', ''DROP DOMAIN'', ''ALTER EXTENSION'', ''DROP OWNED''';
    watch record;
BEGIN
    FOR watch IN
        SELECT * FROM (VALUES
            ('pg_retention_guard_before', 'ddl_command_start', 'retention._before_ddl'),
            ('pg_retention_guard', 'ddl_command_end', 'retention._extend_guards')
        ) AS w (name, event, routine)
        WHERE NOT EXISTS (SELECT FROM pg_event_trigger AS e WHERE e.evtname = w.name AND e.evtenabled = 'A')
    LOOP
        IF EXISTS (SELECT FROM pg_event_trigger AS e WHERE e.evtname = watch.name) THEN
            EXECUTE format('DROP EVENT TRIGGER %I', watch.name);
        END IF;
        EXECUTE format('CREATE EVENT TRIGGER %I ON %s WHEN TAG IN (%s) EXECUTE FUNCTION %s()',
            watch.name, watch.event, tags, watch.routine);
        EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', watch.name);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._before_ddl()
RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
BEGIN
    IF EXISTS (SELECT FROM retention._guard_name AS n WHERE n.home <> (SELECT retention._database_identity())) THEN
        PERFORM retention._renumber_names();
    END IF;
    IF TG_TAG IN ('ALTER TABLE', 'DROP TABLE', 'DROP SCHEMA', 'DROP OWNED') THEN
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
DECLARE
    altered constant oid[] := ARRAY(
        SELECT c.objid FROM pg_event_trigger_ddl_commands() AS c
        WHERE c.classid = 'pg_class'::regclass AND c.schema_name NOT IN ('pg_temp', 'retention'));
    touched constant oid[] := altered
        || ARRAY(SELECT i.inhparent FROM pg_inherits AS i WHERE i.inhrelid = ANY (altered))
        || ARRAY(SELECT k.confrelid FROM pg_constraint AS k WHERE k.conrelid = ANY (altered) AND k.contype = 'f');
    concerned oid[];
BEGIN
    IF TG_TAG IN ('ALTER TABLE', 'DROP TABLE', 'DROP SCHEMA', 'DROP OWNED') THEN
        PERFORM retention._refuse_loss_by_ddl();
    END IF;
    IF altered = '{}' AND TG_TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA') THEN
        RETURN;
    END IF;
    concerned := ARRAY(
        SELECT g.rel FROM retention._guarded_tables() AS g
        WHERE NOT EXISTS (
            SELECT FROM retention._guard_check AS c
            WHERE c.rel = g.rel AND CASE TG_TAG
                WHEN 'DROP TABLE'
                    THEN cardinality(c.tables) = (SELECT count(*) FROM pg_class WHERE oid = ANY (c.tables))
                ELSE TG_TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA') AND NOT c.tables && touched END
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
