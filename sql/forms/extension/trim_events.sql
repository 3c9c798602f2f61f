-- A migration has the trims planned again as it commits, so that the application's connection need not.

CREATE OR REPLACE FUNCTION retention._tell_trims_of_ddl()
RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF pg_relation_size('retention._trim') = 0 OR to_regproc('retention._outdate_trims') IS NULL THEN
        RETURN;
    ELSIF (
        SELECT bool_and(c.schema_name IN ('pg_temp', 'retention')) IS NOT TRUE FROM pg_event_trigger_ddl_commands() AS c
    ) THEN
        PERFORM retention._outdate_trims(NULL);
    END IF;
END
$$;

-- Event triggers have no CREATE OR REPLACE.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = 'pg_retention_for_trims') THEN
        CREATE EVENT TRIGGER pg_retention_for_trims ON ddl_command_end
        WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'DROP TABLE', 'CREATE INDEX', 'DROP INDEX', 'CREATE TRIGGER',
            'DROP TRIGGER', 'CREATE RULE', 'DROP RULE')
        EXECUTE FUNCTION retention._tell_trims_of_ddl();
    END IF;
END
$$;
