-- Settings that let our routines work in a Citus cluster. Without Citus they do nothing.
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
    -- Citus sends the schema when a distributed archive needs it, in a way that the author's connections see.
    ALTER FUNCTION retention._provide_archive_schema SET citus.enable_ddl_propagation = off
        SET citus.enable_schema_based_sharding = off;
    ALTER FUNCTION retention._admit_author SET citus.enable_ddl_propagation = off;
    -- Every change to how a table is distributed starts on the coordinator, so a lock there is enough.
    ALTER FUNCTION retention._fence_shards SET citus.enable_ddl_propagation = off;
    ALTER FUNCTION retention._make_anchor SET citus.enable_ddl_propagation = on
        SET citus.enable_local_execution = on SET citus.shard_replication_factor = 1;
    -- Shards on the coordinator are reached like any others, and batches need not take turns at the anchor.
    ALTER FUNCTION retention._step_on_nodes SET citus.enable_local_execution = off
        SET citus.enable_deadlock_prevention = off SET citus.multi_shard_modify_mode = parallel;
    -- After a command that ran in parallel, Citus refuses to attach a partition with a key to a reference table.
    ALTER FUNCTION retention._command_through_citus SET citus.propagate_set_commands = 'local'
        SET citus.multi_shard_modify_mode = sequential;
END
$$;
