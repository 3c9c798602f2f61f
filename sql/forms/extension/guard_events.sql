-- The event triggers through which holds and guards follow migrations; see guard/ddl.sql.

-- They belong to the extension, so no dump has them. Event triggers have no CREATE OR REPLACE.
DO $$
DECLARE
    watch record;
BEGIN
    FOR watch IN
        SELECT * FROM (VALUES
            ('pg_retention_before_ddl', 'ddl_command_start', 'retention._before_ddl'),
            ('pg_retention_after_ddl', 'ddl_command_end', 'retention._extend_guards')
        ) AS w (name, event, routine)
        WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger AS e WHERE e.evtname = w.name)
    LOOP
        EXECUTE format($ddl$
            CREATE EVENT TRIGGER %1$I ON %2$s WHEN TAG IN (
                'CREATE TABLE', 'ALTER TABLE', 'DROP TABLE', 'CREATE SCHEMA', 'ALTER SCHEMA', 'DROP SCHEMA',
                'ALTER TYPE', 'DROP TYPE', 'ALTER DOMAIN', 'DROP DOMAIN', 'ALTER EXTENSION', 'DROP OWNED',
                'DROP FUNCTION', 'DROP ROUTINE', 'DROP COLLATION', 'DROP INDEX', 'DROP EXTENSION')
            EXECUTE FUNCTION %3$s();
            ALTER EVENT TRIGGER %1$I ENABLE ALWAYS
        $ddl$, watch.name, watch.event, watch.routine);
    END LOOP;
END
$$;
