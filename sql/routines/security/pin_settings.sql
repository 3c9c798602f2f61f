-- A caller's settings can change how our own text is read, and how names and types are printed. Each
-- routine that pins search_path is a way in, and so gets these as well.
CREATE OR REPLACE FUNCTION retention._pin_settings()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    way_in regprocedure;
BEGIN
    FOR way_in IN
        SELECT p.oid FROM pg_proc AS p
        WHERE p.pronamespace = 'retention'::regnamespace AND 'search_path=pg_catalog, pg_temp' = ANY (p.proconfig)
    LOOP
        EXECUTE format(
            'ALTER FUNCTION %s SET standard_conforming_strings = on SET quote_all_identifiers = off '
            'SET array_nulls = on SET transform_null_equals = off', way_in);
    END LOOP;
END
$$;
