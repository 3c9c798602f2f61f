-- Settings that let our routines work on the ordinary tables of a Citus cluster. Without Citus they do nothing.
CREATE OR REPLACE FUNCTION retention._pin_citus_settings()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    routine regprocedure;
BEGIN
    -- The functions and temporary views that we make belong to this node. Citus would send them to its workers.
    FOR routine IN
        SELECT p.oid FROM pg_proc AS p
        WHERE p.pronamespace = 'retention'::regnamespace
            AND p.prosrc ~ 'DEPENDS[ ]ON EXTENSION|_give[_]function[(]|DROP[ ]VIEW pg_temp'
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET citus.enable_ddl_propagation = off', routine);
    END LOOP;
    -- Citus hides shards from queries on pg_class, and we must see one in order to refuse it.
    FOREACH routine IN ARRAY '{retention._checked_table, retention._table_facts}'::regproc[] LOOP
        EXECUTE format('ALTER FUNCTION %s SET citus.show_shards_for_app_name_prefixes = ''*''', routine);
    END LOOP;
END
$$;
