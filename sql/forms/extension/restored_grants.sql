-- Restoring the privileges in a dump that an earlier version made.
--
-- Such a dump grants each level the routines of its day, by their arguments. Some of those are gone, and
-- others are new. So a routine that is gone exists for the length of its GRANT, which would otherwise fail the
-- restore, and a role that is given a level gets all that the level has today.

CREATE OR REPLACE FUNCTION retention._adapt_restored_grant(is_before boolean)
RETURNS void
LANGUAGE plpgsql
-- Keeps our own statements from setting off event triggers, this one included.
SET session_replication_role = replica
AS $$
DECLARE
    -- Its kind, name and arguments, as pg_dump writes them.
    routine constant text[] := regexp_match(
        current_query(), '^GRANT ALL ON (FUNCTION|PROCEDURE) (retention\.\w+)(\([\w\s",.\[\]]*\)) TO ', 'n');
    placeholder constant text := 'BEGIN /* only for a restored GRANT */ END';
    made regprocedure;
BEGIN
    -- In a parallel restore, two grants on one object would fail with "tuple concurrently updated".
    IF current_query() ~ '\mretention\M' THEN
        PERFORM pg_advisory_xact_lock('retention._level_operator'::regtype::oid::integer, 0);
    END IF;
    IF is_before AND routine IS NOT NULL THEN
        BEGIN
            EXECUTE format('CREATE %s %s%s %s LANGUAGE plpgsql AS %L', routine[1], routine[2], routine[3],
                CASE WHEN routine[1] = 'FUNCTION' AND routine[3] !~ '\m(IN)?OUT ' THEN 'RETURNS void' END, placeholder);
        EXCEPTION WHEN duplicate_function THEN
            NULL; -- This version has it too.
        END;
    ELSIF routine IS NOT NULL THEN
        FOR made IN SELECT p.oid FROM pg_proc AS p
            WHERE p.proname = split_part(routine[2], '.', 2)::name AND p.prosrc = placeholder
        LOOP
            EXECUTE format('DROP ROUTINE %s', made);
        END LOOP;
    ELSIF NOT is_before AND current_query() ~ '(?n)^GRANT ALL ON TYPE retention\._level_' THEN
        PERFORM retention._grant_entitlements();
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._on_grant()
RETURNS event_trigger
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    -- Anyone's GRANT comes here, and only a superuser may call our routines or restore our privileges.
    IF (SELECT r.rolsuper FROM pg_roles AS r WHERE r.rolname = current_user) THEN
        IF retention._is_restoring() THEN
            PERFORM retention._adapt_restored_grant(TG_EVENT = 'ddl_command_start');
        END IF;
    END IF;
END
$$;

-- Event triggers have no CREATE OR REPLACE.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = 'pg_retention_before_grant') THEN
        CREATE EVENT TRIGGER pg_retention_before_grant ON ddl_command_start
        WHEN TAG IN ('GRANT') EXECUTE FUNCTION retention._on_grant();
        CREATE EVENT TRIGGER pg_retention_after_grant ON ddl_command_end
        WHEN TAG IN ('GRANT') EXECUTE FUNCTION retention._on_grant();
    END IF;
END
$$;
