-- What the planner needs to know for a restore.

-- The planner's class SourceFact.
CREATE OR REPLACE FUNCTION retention._source_facts(rel oid)
RETURNS jsonb
LANGUAGE sql STABLE
SET datestyle = 'ISO, MDY'
SET intervalstyle = 'postgres'
AS $$
    SELECT jsonb_build_object(
        'oid', rel::bigint,
        'unique_keys', ARRAY(
            SELECT to_jsonb(retention._column_names(rel, (i.indkey::smallint[])[0:i.indnkeyatts - 1]))
            FROM pg_index AS i
            WHERE i.indrelid = rel AND i.indisunique AND i.indisvalid AND i.indexprs IS NULL AND i.indpred IS NULL),
        'defaults', coalesce(jsonb_object_agg(a.attname, d.sql) FILTER (WHERE d.sql IS NOT NULL), '{}'),
        'computed', coalesce(array_agg(a.attname) FILTER (WHERE a.attgenerated <> ''), '{}'))
    FROM pg_attribute AS a, LATERAL (
        SELECT CASE
            WHEN a.attidentity <> ''
                THEN format('pg_catalog.nextval(%L)', pg_get_serial_sequence(rel::regclass::text, a.attname))
            WHEN a.attgenerated = '' THEN coalesce(
                (SELECT pg_get_expr(e.adbin, 0) FROM pg_attrdef AS e WHERE e.adrelid = rel AND e.adnum = a.attnum),
                (SELECT pg_get_expr(y.typdefaultbin, 0) FROM pg_type AS y WHERE y.oid = a.atttypid)) END
    ) AS d (sql)
    WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped
$$;

-- The planner's class RestoreFacts, around one policy's archive tables, their sources and all parents of those.
CREATE OR REPLACE FUNCTION retention._restore_facts(policy_name text)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    sources constant oid[] := ARRAY(SELECT t.source FROM retention._archive_tables() AS t WHERE t.policy = policy_name);
    related constant oid[] := sources || ARRAY(
        SELECT r.parent FROM retention._live_relations() AS r WHERE r.child = ANY (sources));
    author constant name := (
        SELECT min(pg_get_userbyid(c.relowner)::text) FROM retention._archive_tables() AS t
        JOIN pg_class AS c ON c.oid = t.archive WHERE t.policy = policy_name);
    tables oid[];
BEGIN
    PERFORM retention._assert_archives_beside(policy_name) WHERE retention._has_citus();
    SELECT retention._with_descendants(retention._closure(
        related || ARRAY(SELECT t.archive FROM retention._archive_tables() AS t WHERE t.source = ANY (related)),
        array_agg(r.child), array_agg(r.parent)))
    INTO tables FROM retention._relations() AS r WHERE r.owns OR r.removes;
    RETURN jsonb_build_object(
        'facts', retention._facts_around(NULL, retention._run_parameters() || jsonb_build_object('reader', author), tables),
        'archives', retention._archive_facts(tables),
        'sources', ARRAY(
            SELECT DISTINCT retention._source_facts(t.source) FROM retention._archive_tables() AS t
            WHERE t.archive = ANY (tables) AND t.source IS NOT NULL),
        'policy', policy_name, 'author', author,
        'search_path', coalesce(
            (SELECT p.search_path FROM retention._policy AS p WHERE p.name = policy_name), 'pg_catalog, pg_temp'));
END
$$;

-- A statement's $2, with these subjects in the place of the held ones. `ids` has an array for each kind.
CREATE OR REPLACE FUNCTION retention._ids_for_slots(slots jsonb, ids jsonb)
RETURNS retention._ids[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT ROW(
            CASE w.field WHEN 'uuids' THEN s.ids::uuid[] END,
            CASE w.field WHEN 'bigints' THEN s.ids::bigint[] END,
            CASE w.field WHEN 'texts' THEN s.ids END)::retention._ids
        FROM jsonb_to_recordset(slots) AS w (kind text, type text, field text), LATERAL (
            SELECT ARRAY(
                SELECT unnest(i.id || CASE w.field WHEN 'texts' THEN retention._uuid_spellings(i.id) END)
                FROM jsonb_array_elements_text(ids -> w.kind) AS i (id) WHERE retention._fits(i.id, w.type))
            OFFSET 0) AS s (ids))
$$;

-- By kind, the ids of those who have asked to be erased.
CREATE OR REPLACE FUNCTION retention._erased_ids()
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(jsonb_object_agg(k.kind, k.ids), '{}')
    FROM (
        SELECT e.kind, array_agg(i.id) FROM retention._erasure AS e, unnest(ARRAY[e.subject_id, e.untrimmed_id]) AS i (id)
        WHERE e.state <> 'cancelled' AND i.id IS NOT NULL GROUP BY e.kind) AS k (kind, ids)
$$;
