-- The rows that one subject has now: those that a hold on it would cover.

-- The tables of a kind. One that inherits from another of them answers for its own rows, which are `elsewhere`
-- for its parent.
CREATE OR REPLACE FUNCTION retention._subject_tables(subject_kind text)
RETURNS TABLE (rel oid, elsewhere oid[])
LANGUAGE sql STABLE
AS $$
    WITH listed AS MATERIALIZED (
        SELECT t.rel, retention._family(t.rel) AS family
        FROM (SELECT DISTINCT unnest(retention._tables_of_kind(subject_kind))) AS t (rel)
    )
    SELECT l.rel, ARRAY(SELECT unnest(o.family) FROM listed AS o WHERE o.rel <> l.rel AND o.rel = ANY (l.family))
    FROM listed AS l ORDER BY l.rel::regclass::text
$$;

CREATE OR REPLACE FUNCTION retention._rows_of_subject(subject_kind text, id text, of_table oid, at_once integer)
RETURNS SETOF retention._places
LANGUAGE plpgsql
SET work_mem = '32MB'
SET jit = off
AS $$
DECLARE
    query constant jsonb := retention._ask('proof.subject_rows_query',
        retention._read_by(retention._reader_of(of_table), of_table, '{}')
            || jsonb_build_object('kind', subject_kind, 'at_once', at_once));
BEGIN
    RETURN QUERY SELECT * FROM retention._query(
        NULL::retention._places, query -> 'context', query ->> 'statement', NULL,
        retention._held_ids(query -> 'held', jsonb_build_object(
            'given_ids', (SELECT jsonb_agg(i) FROM retention._checked_ids(subject_kind, ARRAY[id]) AS i))));
END
$$;

CREATE OR REPLACE FUNCTION retention._subject_places(kind text, id text)
RETURNS TABLE (target text, rel oid, tids tid[])
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    known constant text := retention._checked_subject(kind, id);
    gone constant text := (
        SELECT min(s.target) FROM retention._subject AS s
        WHERE s.kind = known AND to_regclass(s.target) IS NULL
            AND NOT retention._is_of_dropped_tenant(s.target, s.target_oid));
BEGIN
    IF gone IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s was dropped or renamed', gone), HINT = 'Declare its subjects again, or drop them.';
    END IF;
    PERFORM retention._pin_tables(ARRAY(SELECT unnest(retention._family(t.rel)) FROM retention._subject_tables(known) AS t));
    RETURN QUERY
    SELECT t.rel::regclass::text, p.rel, p.tids
    FROM retention._subject_tables(known) AS t, retention._rows_of_subject(known, id, t.rel, 5000) AS p
    WHERE p.rel <> ALL (t.elsewhere);
END
$$;

-- STABLE and with no SET clause, so that it is inlined and its rows stream.
CREATE OR REPLACE FUNCTION retention.export_subject(kind text, id text)
RETURNS TABLE (target text, stored_in text, data json)
LANGUAGE sql STABLE
AS $$
    SELECT p.target, r.stored_in, r.data
    FROM retention._subject_places(kind, id) AS p, retention._export_read(p.target, p.rel, p.tids) AS r
$$;
COMMENT ON FUNCTION retention.export_subject IS
'Every row that a hold on one subject would cover, as JSON, read with the caller''s rights. Needs REPEATABLE READ.';
