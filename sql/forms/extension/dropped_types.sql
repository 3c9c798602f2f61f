-- An archive's column can be the last to use a type that a migration has replaced, and would keep it from being
-- dropped. The command does not say in advance which type it means, so every such column becomes text.
CREATE OR REPLACE FUNCTION retention._release_types()
RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    unused record;
BEGIN
    -- The table is missing while the extension is being updated.
    IF to_regclass('retention._archive_table') IS NULL OR retention._is_restoring() THEN
        RETURN;
    END IF;
    FOR unused IN
        SELECT t.archive::regclass AS archive, a.attname, pg_get_userbyid(c.relowner) AS owner
        FROM retention._archive_tables() AS t
        JOIN pg_class AS c ON c.oid = t.archive
        JOIN pg_attribute AS a ON a.attrelid = t.archive AND a.atttypid >= 16384 AND NOT a.attisdropped
        WHERE NOT EXISTS (
            SELECT FROM retention._archive_pairs(t.stored, t.archive, t.source) AS p
            WHERE p.kept_as = a.attname::text AND p.type = p.kept_type)
    LOOP
        PERFORM retention._make_runner(unused.owner);
        PERFORM retention._archive_command(unused.owner,
            format('ALTER TABLE %s ALTER %I TYPE text', unused.archive, unused.attname));
    END LOOP;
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
