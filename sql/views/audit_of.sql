-- Beside the view whose rows they return.

-- Each packed array is searched in its own type, and never unpacked.
CREATE OR REPLACE FUNCTION retention._audit_of(known_kind text, id text)
RETURNS SETOF retention.audit
LANGUAGE plpgsql STABLE
SET enable_memoize = off
AS $$
DECLARE
    trimmed constant text := retention._required(id, 'id', 'Give the id of the subject to look up.');
    as_uuid constant uuid := CASE WHEN retention._fits(trimmed, 'uuid') THEN trimmed END;
    as_bigint constant bigint := CASE WHEN retention._fits(trimmed, 'bigint') THEN trimmed END;
    as_text constant text[] := retention._spellings(
        known_kind, array_remove(ARRAY[id, trimmed, as_uuid::text, upper(as_uuid::text)], NULL),
        '-infinity', 'infinity');
    wanted constant retention._subject_ids := ROW(known_kind, ARRAY[as_uuid], ARRAY[as_bigint], as_text, NULL);
BEGIN
    RETURN QUERY
    SELECT a.audit_id, a.run_id, a.policy, a.target, a.action, found.kind, found.subject_id, found.affected,
        a.cutoff, a.policy_ref, a.actor, a.db_user::text, a.purged_at, a.partition, a.approval
    FROM (
        SELECT i.audit_id, i.kind, hit.subject_id, sum(coalesce(i.counts[n], 1))::bigint AS affected
        FROM (
            SELECT r.audit_id, x.* FROM retention._records_to_search(wanted) AS r, retention._ids_in(r) AS x
            -- Merged with the searches below, this would hand each a copy of the whole record.
            WHERE x.kind = coalesce(known_kind, x.kind) OFFSET 0
        ) AS i, LATERAL (
            SELECT as_uuid::text, array_positions(i.uuid_ids, as_uuid) WHERE as_uuid IS NOT NULL
            UNION ALL
            SELECT as_bigint::text, array_positions(i.bigint_ids, as_bigint) WHERE as_bigint IS NOT NULL
            UNION ALL
            SELECT spelling, array_positions(i.text_ids, spelling) FROM unnest(as_text) AS spelling
        ) AS hit (subject_id, numbers), unnest(hit.numbers) AS n
        GROUP BY 1, 2, 3
    ) AS found, LATERAL (SELECT * FROM retention._audit AS r WHERE r.audit_id = found.audit_id OFFSET 0) AS a
    ORDER BY a.purged_at, a.target;
END
$$;

CREATE OR REPLACE FUNCTION retention.audit_of(kind text, id text)
RETURNS SETOF retention.audit
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    known_kind constant text := CASE WHEN audit_of.kind IS NOT NULL THEN (
        SELECT s.kind FROM retention._subject AS s WHERE lower(s.kind) = lower(btrim(audit_of.kind))
        UNION ALL
        SELECT i.kind FROM retention._audit AS a, retention._ids_in(a) AS i
        WHERE lower(i.kind) = lower(btrim(audit_of.kind))
        LIMIT 1) END;
    gaps record;
BEGIN
    IF kind IS NOT NULL AND known_kind IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('there is no subject of kind "%s"', kind), HINT = 'See retention.subjects.';
    END IF;
    RETURN QUERY SELECT * FROM retention._audit_of(known_kind, id);
    SELECT string_agg(DISTINCT g.target, ', ') AS tables, min(g.purged_at) AS first, max(g.purged_at) AS last
    INTO gaps FROM retention._audit_gaps(known_kind) AS g;
    IF gaps.tables IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('some records of %s cannot tell whose rows they counted', gaps.tables),
            DETAIL = format('They are from %s to %s, and rows of this subject may be among them.', gaps.first, gaps.last),
            HINT = 'A record of 0.1.0 names only its table''s first subject, and a record of a trigger''s work names none.';
    END IF;
END
$$;
COMMENT ON FUNCTION retention.audit_of IS
'What was removed or changed of one subject, by any subject of a table or of its owners. A NULL kind means any.';
