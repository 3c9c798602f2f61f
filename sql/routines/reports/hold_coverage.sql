CREATE OR REPLACE FUNCTION retention.hold_coverage(hold_id bigint)
RETURNS TABLE (target text, covered bigint, policy text, note text)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET work_mem = '32MB'
AS $$
DECLARE
    params constant jsonb := jsonb_build_object('only_hold', hold_id);
    hold retention._hold;
    named record;
    starts oid[] := '{}';
    reached oid[];
BEGIN
    SELECT * INTO hold FROM retention._hold AS h WHERE h.hold_id = hold_coverage.hold_id;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('hold %s does not exist', hold_id), HINT = 'See retention.holds.';
    ELSIF hold.released_at IS NOT NULL THEN
        RETURN QUERY SELECT hold.target, 0::bigint, NULL, 'the hold was released, and covers nothing';
        RETURN;
    END IF;
    PERFORM retention._bound_lock_waits();
    FOR named IN
        SELECT d.target, ARRAY(
            SELECT c.oid FROM pg_class AS c
            WHERE c.oid IN (to_regclass(d.target),
                CASE WHEN retention._oids_are_ours() THEN d.target_oid END)) AS tables
        FROM (
            SELECT s.target, s.target_oid FROM retention._subject AS s WHERE s.kind = hold.kind
            UNION
            SELECT hold.target, hold.target_oid WHERE hold.kind IS NULL) AS d
    LOOP
        starts := starts || named.tables;
        RETURN QUERY SELECT named.target, NULL::bigint, NULL, 'the table is gone' WHERE named.tables = '{}';
    END LOOP;
    reached := CASE WHEN hold.kind IS NULL THEN retention._with_owned(starts)
        ELSE retention._tables_of_kind(hold.kind) END;
    RETURN QUERY
    SELECT c.target, c.covered, NULL, c.note FROM unnest(reached) AS r (rel), retention._coverage_of(r.rel, params) AS c
    ORDER BY c.note NULLS FIRST, c.target;
    RETURN QUERY
    SELECT p.target, NULL::bigint, p.name, 'not reached: the hold covers no row of this policy''s table'
    FROM retention._policies_outside(reached) AS p ORDER BY p.target, p.name;
END
$$;
COMMENT ON FUNCTION retention.hold_coverage IS
'The rows that one hold covers in each table, and the policies and foreign keys that it does not reach.';

CREATE OR REPLACE FUNCTION retention._coverage_of(rel regclass, params jsonb)
RETURNS TABLE (target text, covered bigint, note text)
LANGUAGE plpgsql
AS $$
DECLARE
    query jsonb;
BEGIN
    query := retention._ask('reports.coverage_query', retention._read_by(retention._reader_of(rel), rel, params));
    RETURN QUERY
    SELECT rel::text, retention._query(NULL::bigint, query -> 'context', query ->> 'statement', NULL,
        retention._held_ids(query -> 'held', params)), NULL;
    RETURN QUERY
    SELECT e.target, NULL::bigint, format('not reached: %s does not pass the hold on from %s', e.relation, rel)
    FROM jsonb_to_recordset(query -> 'ends') AS e (target text, relation text);
EXCEPTION WHEN OTHERS THEN
    RETURN QUERY SELECT rel::text, NULL::bigint, 'not counted: ' || SQLERRM;
END
$$;
