-- Making one answer of those that the shards gave. Rows are jsonb here, whatever their type.

-- One row for each value of `keys`, in the order in which they first appear. Counts are added, arrays are joined,
-- and of any other field the first value stands.
CREATE OR REPLACE FUNCTION retention._added_up(found_rows jsonb[], keys text[])
RETURNS SETOF jsonb
LANGUAGE sql IMMUTABLE
AS $$
    WITH field AS (
        SELECT ARRAY(SELECT r.found -> k FROM unnest(keys) AS k) AS line, f.key, min(r.place) AS place,
            array_agg(f.value ORDER BY r.place) FILTER (WHERE f.value <> 'null') AS parts
        FROM unnest(found_rows) WITH ORDINALITY AS r (found, place), jsonb_each(r.found) AS f GROUP BY 1, 2
    )
    SELECT jsonb_object_agg(f.key, CASE jsonb_typeof(f.parts[1])
        WHEN 'number' THEN (SELECT to_jsonb(sum(p::numeric)) FROM unnest(f.parts) AS p)
        WHEN 'array' THEN to_jsonb(ARRAY(SELECT jsonb_array_elements(p) FROM unnest(f.parts) AS p))
        ELSE f.parts[1] END)
    FROM field AS f GROUP BY f.line ORDER BY min(f.place)
$$;

-- A type that is not listed is refused, since its caller might take one shard's answer for the whole.
CREATE OR REPLACE FUNCTION retention._combined(shape regtype, statement text, found_rows jsonb[], inputs jsonb)
RETURNS SETOF jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    CASE
    WHEN starts_with(statement, 'SELECT DISTINCT ') THEN
        RETURN QUERY SELECT DISTINCT unnest(found_rows);
    WHEN shape = 'bigint'::regtype THEN
        RETURN QUERY SELECT to_jsonb(sum(nullif(r, 'null')::bigint)) FROM unnest(found_rows) AS r HAVING count(*) > 0;
    WHEN shape = 'boolean'::regtype THEN
        RETURN QUERY SELECT to_jsonb(bool_or(nullif(r, 'null')::boolean)) FROM unnest(found_rows) AS r HAVING count(*) > 0;
    WHEN shape = 'text'::regtype AND inputs ->> 'percent' IS NOT NULL THEN
        -- What is wrong with the clock in most rows is what most shards say.
        RETURN QUERY SELECT mode() WITHIN GROUP (ORDER BY r) FROM unnest(found_rows) AS r;
    WHEN shape = ANY ('{retention._count, retention._erasure_count, retention._kept_rows}'::regtype[]) THEN
        RETURN QUERY SELECT retention._added_up(found_rows, '{target, action}');
    WHEN shape = 'retention._sampled'::regtype THEN
        RETURN QUERY
        SELECT jsonb_build_object('policy', s.policy, 'overdue_by', max(s.overdue_by), 'stalls', array_agg(DISTINCT x))
        FROM jsonb_populate_recordset(NULL::retention._sampled, to_jsonb(found_rows)) AS s
        LEFT JOIN unnest(s.stalls) AS x ON true GROUP BY s.policy;
    WHEN shape = 'retention._candidate'::regtype THEN
        RETURN QUERY
        SELECT to_jsonb(ROW(c.subject_kind, c.subject_id, sum(c.affected), max(c.counts_from),
            max(c.eligible_at))::retention._candidate)
        FROM jsonb_populate_recordset(NULL::retention._candidate, to_jsonb(found_rows)) AS c
        GROUP BY c.subject_kind, c.subject_id ORDER BY max(c.eligible_at), c.subject_id;
    WHEN shape = ANY ('{text, jsonb, retention._archived_batch, retention._change, retention._left_id, retention._marked,
        retention._places}'::regtype[]) THEN
        RETURN QUERY SELECT unnest(found_rows);
    ELSE
        RAISE feature_not_supported USING MESSAGE = format('rows of %s cannot be gathered from shards', shape);
    END CASE;
END
$$;

CREATE OR REPLACE FUNCTION retention._as_shape(shape anyelement, found_rows jsonb[])
RETURNS SETOF anyelement
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY EXECUTE format(CASE (SELECT t.typtype FROM pg_type AS t WHERE t.oid = pg_typeof(shape))
        WHEN 'c' THEN 'SELECT * FROM jsonb_populate_recordset(NULL::%s, to_jsonb($1))'
        ELSE 'SELECT (SELECT v FROM jsonb_to_record(jsonb_build_object(''v'', r)) AS x (v %s)) FROM unnest($1) AS r'
    END, pg_typeof(shape)) USING found_rows;
END
$$;
