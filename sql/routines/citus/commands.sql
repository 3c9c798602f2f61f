-- Where a statement goes in a Citus cluster. Queries run on the shards (reading.sql). LOCK and DDL go through
-- Citus, which repeats them on every node.

CREATE OR REPLACE FUNCTION retention._tables_in_command(statement text)
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT to_regclass(m[1])::oid
        FROM regexp_matches(statement, '((?:[a-z_][a-z0-9_]*|(?:"[^"]+")+)\.(?:[a-z_][a-z0-9_]*|(?:"[^"]+")+))', 'g') AS m)
$$;

-- Citus takes one command at a time, and passes lock_timeout on only when told to.
CREATE OR REPLACE FUNCTION retention._command_through_citus(context jsonb, statement text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    command text;
BEGIN
    EXECUTE format('SET LOCAL lock_timeout = %L', current_setting('lock_timeout'));
    FOR command IN
        SELECT jsonb_array_elements_text(retention._ask('citus.commands_in', jsonb_build_object('statement', statement)))
    LOOP
        PERFORM retention._command(context, command);
        PERFORM retention._refuse_prepared_writers(retention._tables_in_command(command))
        WHERE command ~ '^LOCK .* IN SHARE MODE$';
    END LOOP;
END
$$;

-- Stands in for _as_author, unless the context says that the statement `is_local`.
CREATE OR REPLACE FUNCTION retention._wherever_it_is(
    shape anyelement, context jsonb, statement text, returns_rows boolean,
    inputs jsonb, held retention._ids[], rels oid[], tids tid[]
)
RETURNS SETOF anyelement
LANGUAGE plpgsql
AS $$
DECLARE
    has_rows constant text := 'SELECT EXISTS (SELECT FROM ';
    here constant jsonb := context || '{"is_local": true}';
    tables constant oid[] := CASE WHEN statement ~ '^(EXPLAIN|WITH|SELECT|INSERT|UPDATE|DELETE)'
        THEN retention._sharded_tables_in(statement, coalesce(context #> '{shards,reads}', '[]')) END;
BEGIN
    IF cardinality(tables) = 1 AND starts_with(statement, has_rows) AND statement !~ 'ctid|tableoid'
        AND retention._is_migrating(tables) THEN
        -- Only Citus's own connections see what this transaction has altered. Citus refuses an empty select list.
        RETURN QUERY SELECT * FROM retention._as_author(
            shape, here, 'SELECT EXISTS (SELECT 1 FROM ' || substr(statement, length(has_rows) + 1));
    ELSIF tables IS NOT NULL THEN
        RETURN QUERY SELECT * FROM retention._on_shards(
            shape, tables, here, statement, returns_rows, inputs, held, rels, tids);
    ELSIF statement ~ '^(LOCK|CREATE TABLE|ALTER TABLE|DROP TABLE)'
        AND retention._placements(retention._tables_in_command(statement)) IS NOT NULL THEN
        PERFORM retention._command_through_citus(here, statement);
    ELSE
        RETURN QUERY SELECT * FROM retention._as_author(shape, here, statement, returns_rows, inputs, held, rels, tids);
    END IF;
END
$$;

-- Puts a new archive table's shards beside those of its source, so that a batch can copy rows on its worker.
CREATE OR REPLACE FUNCTION retention._distribute_like(archive regclass, source regclass)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    placement constant jsonb := retention._placements(ARRAY[source::oid]) -> source::oid::text;
BEGIN
    PERFORM 'PRAGMA:disable:check';
    IF retention._placements(ARRAY[archive::oid]) #> ARRAY[archive::oid::text, 'group'] = placement -> 'group' THEN
        RETURN;
    ELSIF EXISTS (
        SELECT FROM pg_class AS a, pg_class AS s JOIN pg_dist_schema AS t ON t.schemaid = s.relnamespace
        WHERE a.oid = archive AND s.oid = source AND a.relnamespace <> s.relnamespace
    ) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s can be archived only in its own tenant schema', source),
            DETAIL = 'A batch copies rows on their own node, and Citus keeps no other table beside them.',
            HINT = 'Pass that schema to retention.set_archive().';
    END IF;
    -- Citus connects to a worker once for each role. The owner runs this, so that her later commands see the shards.
    PERFORM retention._command(
        jsonb_build_object('role', pg_get_userbyid(c.relowner), 'search_path', 'pg_catalog, pg_temp', 'is_local', true),
        format('SELECT pg_catalog.create_distributed_table(%L, %L, colocate_with => %L)', archive, placement ->> 'column', source))
    FROM pg_class AS c WHERE c.oid = archive;
END
$$;

-- A table can be distributed, or distributed anew, after its archive was made. Rows would then land on the wrong shard.
CREATE OR REPLACE FUNCTION retention._assert_archives_beside(policy_name text)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    stray record;
BEGIN
    SELECT t.archive::regclass, t.source::regclass, p.source ->> 'column' AS key, p.archive IS NULL AS is_local INTO stray
    FROM retention._archive_tables() AS t, retention._placements(ARRAY[t.archive, t.source]) AS placed,
        LATERAL (SELECT placed -> t.archive::text, placed -> t.source::text) AS p (archive, source)
    WHERE t.policy = policy_name AND t.source IS NOT NULL AND p.archive IS DISTINCT FROM p.source ORDER BY 1 LIMIT 1;
    IF FOUND THEN
        RAISE feature_not_supported USING
            MESSAGE = format('archive %s is not distributed as %s is', stray.archive, stray.source),
            DETAIL = 'Rows move between a shard and the shard beside it.',
            HINT = CASE
                WHEN stray.key IS NOT NULL THEN format('SELECT %s_distributed_table(%L, %L, colocate_with => %L);',
                    CASE WHEN stray.is_local THEN 'create' ELSE 'alter' END, stray.archive, stray.key, stray.source)
                WHEN retention._is_sharded(stray.source) THEN 'Move the archive table into the same tenant schema.'
                ELSE format('SELECT undistribute_table(%L);', stray.archive) END;
    END IF;
END
$$;

-- Whether this transaction has made or altered a sharded archive. It must then commit before a batch can use that.
CREATE OR REPLACE FUNCTION retention._has_altered_sharded_archive()
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN CASE WHEN retention._has_citus() AND EXISTS (SELECT FROM retention._archive_table)
        THEN retention._is_migrating(ARRAY(
            SELECT jsonb_object_keys(retention._placements(ARRAY(SELECT t.table_oid FROM retention._archive_table AS t)))::oid
        ), or_indexing => true) ELSE false END;
END
$$;
