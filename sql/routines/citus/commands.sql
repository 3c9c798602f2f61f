-- Where a statement goes in a Citus cluster. Queries run on the shards (reading.sql). LOCK and DDL go through
-- Citus, which repeats them on every node.

CREATE OR REPLACE FUNCTION retention._names_sharded_table(statement text)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT retention._placements(ARRAY(
        SELECT to_regclass(m[1])::oid
        FROM regexp_matches(statement, '((?:[a-z_][a-z0-9_]*|(?:"[^"]+")+)\.(?:[a-z_][a-z0-9_]*|(?:"[^"]+")+))', 'g') AS m
    )) IS NOT NULL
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
    END LOOP;
END
$$;

-- Stands in for _as_author, unless the context has "shards": null, which says that the statement runs here.
CREATE OR REPLACE FUNCTION retention._wherever_it_is(
    shape anyelement, context jsonb, statement text, returns_rows boolean,
    inputs jsonb, held retention._ids[], rels oid[], tids tid[]
)
RETURNS SETOF anyelement
LANGUAGE plpgsql
AS $$
DECLARE
    here constant jsonb := context || '{"shards": null}';
    tables constant oid[] := CASE WHEN statement ~ '^(EXPLAIN|WITH|SELECT|INSERT|UPDATE|DELETE)'
        THEN retention._sharded_tables_in(statement, coalesce(context #> '{shards,reads}', '[]')) END;
BEGIN
    IF tables IS NOT NULL THEN
        RETURN QUERY SELECT * FROM retention._on_shards(
            shape, tables, here, statement, returns_rows, inputs, held, rels, tids);
    ELSIF statement ~ '^(LOCK|CREATE TABLE|ALTER TABLE|DROP TABLE)' AND retention._names_sharded_table(statement) THEN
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
    ELSIF placement ->> 'column' IS NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s can be archived only in its own tenant schema', source),
            DETAIL = 'A batch copies rows on their own node, and Citus keeps no other table beside them.',
            HINT = 'Pass that schema to retention.set_archive().';
    END IF;
    PERFORM create_distributed_table(archive, placement ->> 'column', colocate_with => source::text);
END
$$;
