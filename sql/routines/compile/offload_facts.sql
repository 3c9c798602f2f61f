-- What the planner is told of an offload.

-- The removal of any row of an archive table, in the shape of a policy. It runs as the table's owner.
CREATE OR REPLACE FUNCTION retention._offload_rule(archive regclass)
RETURNS retention._policy
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    rule retention._policy;
BEGIN
    PERFORM retention._refuse_on_shards(
        ARRAY[archive::oid], 'offload', 'Leave the rows in the archive, or copy them out with COPY.');
    SELECT 'offload ' || t.archive::regclass, 'delete', t.archive::regclass, t.archive, '{}', '{}',
        pg_get_userbyid(c.relowner), coalesce(p.search_path, 'pg_catalog, pg_temp')
    INTO rule.name, rule.type, rule.target, rule.target_oid, rule.arguments, rule.compiled, rule.author, rule.search_path
    FROM retention._archive_tables() AS t JOIN pg_class AS c ON c.oid = t.archive
    LEFT JOIN retention._policy AS p ON p.name = t.policy WHERE t.archive = _offload_rule.archive;
    IF NOT FOUND THEN
        RAISE undefined_table USING MESSAGE = format('%s is no archive', archive), HINT = 'See retention.archives.';
    END IF;
    RETURN rule;
END
$$;

-- A run's parameters, with the erasure requests that are open now.
CREATE OR REPLACE FUNCTION retention._with_open_requests(params jsonb)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT params || jsonb_build_object(
        'requests', range_agg(int8range(e.request_id, e.request_id, '[]')),
        'requested_kinds', coalesce(array_agg(DISTINCT e.kind), '{}'))
    FROM retention._erasure AS e WHERE e.finished_at IS NULL
$$;

-- The planner's class OffloadFacts.
CREATE OR REPLACE FUNCTION retention._offload_facts(facts jsonb, params jsonb)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT jsonb_build_object(
        'facts', facts, 'requested_kinds', params -> 'requested_kinds', 'underestimated', retention._underestimated(facts),
        'archives', retention._archive_facts(ARRAY(SELECT jsonb_path_query(facts, '$.tables[*].oid')::bigint::oid)))
$$;

-- An archive and all those with rows that its rows can own, at any depth.
CREATE OR REPLACE FUNCTION retention._archives_below(archive oid)
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT retention._closure(ARRAY[archive], array_agg(r.parent), array_agg(r.child))
    FROM retention._relations() AS r WHERE r.owns AND NOT r.is_upward
$$;

-- Why the rows of an archive may not leave now. A policy is paused before its rows are restored.
CREATE OR REPLACE FUNCTION retention._offload_pause(archive oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(retention._paused_because(t.policy), retention._paused_because((t.stored).name))
    FROM retention._archive_tables() AS t WHERE t.archive = _offload_pause.archive
$$;

-- What must stay as it is from the listing of a file's rows to their removal. A former partition has its
-- columns in the order of its archive, so that all their files are alike.
CREATE OR REPLACE FUNCTION retention._offload_shape(archive oid, rel oid)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object('file', pg_relation_filenode(rel), 'columns', ARRAY(
        SELECT jsonb_build_object('name', a.attname, 'type', format_type(a.atttypid, a.atttypmod), 'number', a.attnum)
        FROM pg_attribute AS a LEFT JOIN pg_attribute AS k ON k.attrelid = archive AND k.attname = a.attname
        WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped ORDER BY k.attnum, a.attnum))
$$;
