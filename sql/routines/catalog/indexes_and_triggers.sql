-- What doctor() needs to know of tables beyond their facts. Nothing here takes a lock on them.

CREATE OR REPLACE FUNCTION retention._table_details(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    any_publication constant boolean := EXISTS (SELECT FROM pg_publication);
BEGIN
    RETURN (
        SELECT jsonb_agg(jsonb_build_object(
            'oid', c.oid::bigint,
            'virtual_columns', ARRAY(
                SELECT a.attname FROM pg_attribute AS a WHERE a.attrelid = c.oid AND a.attgenerated = 'v'),
            'indexes', CASE WHEN c.relhasindex THEN retention._index_details(c.oid) ELSE '{}' END,
            'triggers', CASE WHEN c.relhastriggers THEN retention._trigger_details(c.oid) ELSE '{}' END,
            'publications', CASE WHEN any_publication THEN retention._publication_details(c.oid)
                ELSE '{"DELETE": [], "UPDATE": []}' END,
            'has_identity', c.relreplident = 'f' OR (
                SELECT count(*) > 0 FROM pg_index AS i
                WHERE i.indrelid = c.oid
                    AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END)))
        FROM pg_class AS c WHERE c.oid = ANY (tables));
END
$$;

-- The columns in a stored expression. Printing it with pg_get_expr would lock its table.
CREATE OR REPLACE FUNCTION retention._columns_in(rel oid, tree pg_node_tree)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN tree IS NULL THEN '{}' ELSE retention._column_names(rel, ARRAY(
        SELECT m[1]::smallint FROM regexp_matches(tree::text, ':varattno (\d+)', 'g') AS m)) END
$$;

CREATE OR REPLACE FUNCTION retention._index_details(rel oid)
RETURNS jsonb[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        SELECT jsonb_build_object(
            'first', (SELECT a.attname FROM pg_attribute AS a WHERE a.attrelid = rel AND a.attnum = i.indkey[0]),
            'reads', retention._columns_in(rel, i.indexprs), 'predicate', retention._columns_in(rel, i.indpred))
        FROM pg_index AS i
        WHERE i.indrelid = rel AND i.indisvalid
            AND (SELECT m.amname FROM pg_class AS c JOIN pg_am AS m ON m.oid = c.relam
                WHERE c.oid = i.indexrelid) = 'btree');
END
$$;

CREATE OR REPLACE FUNCTION retention._trigger_details(rel oid)
RETURNS jsonb[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    -- ROW, BEFORE, DELETE and UPDATE are bits 1, 2, 8 and 16.
    RETURN ARRAY(
        SELECT jsonb_build_object(
            'name', g.tgname, 'is_for_each_row', g.tgtype & 1 <> 0, 'is_before', g.tgtype & 2 <> 0,
            'source', f.prosrc,
            'commands', array_remove(ARRAY[CASE WHEN g.tgtype & 8 <> 0 THEN 'DELETE' END,
                CASE WHEN g.tgtype & 16 <> 0 THEN 'UPDATE' END], NULL),
            'columns', retention._column_names(rel, g.tgattr::smallint[]),
            'arguments', retention._trigger_arguments(g.tgargs))
        FROM pg_trigger AS g JOIN pg_proc AS f ON f.oid = g.tgfoid
        WHERE g.tgrelid = rel AND NOT g.tgisinternal AND g.tgenabled IN ('O', 'A')
            AND f.pronamespace <> 'retention'::regnamespace);
END
$$;

CREATE OR REPLACE FUNCTION retention._trigger_arguments(packed bytea)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT convert_from(decode(m[1], 'hex'), getdatabaseencoding())
        FROM regexp_matches(encode(packed, 'hex'), '((?:(?!00)..)*)00', 'g') AS m)
$$;

CREATE OR REPLACE FUNCTION retention._publication_details(rel oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'DELETE', coalesce(array_agg(p.pubname) FILTER (WHERE p.pubdelete), '{}'),
            'UPDATE', coalesce(array_agg(p.pubname) FILTER (WHERE p.pubupdate), '{}'))
        FROM retention._publications(ARRAY[rel]) AS p);
END
$$;
