-- DROP TYPE does not say in advance which type it means, so archives let go of all that their sources no longer use.
CREATE OR REPLACE FUNCTION retention._release_types()
RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    -- The table is missing while the extension is being updated.
    IF to_regclass('retention._archive_table') IS NULL OR retention._is_restoring() THEN
        RETURN;
    END IF;
    PERFORM retention.release_archived_types();
END
$$;

-- Event triggers have no CREATE OR REPLACE.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = 'pg_retention_before_drop_type') THEN
        CREATE EVENT TRIGGER pg_retention_before_drop_type ON ddl_command_start
        WHEN TAG IN ('DROP TYPE') EXECUTE FUNCTION retention._release_types();
    END IF;
END
$$;
