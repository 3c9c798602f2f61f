-- Beside the view whose rows it returns. Each packed array is searched in its own type, and never unpacked.
CREATE OR REPLACE FUNCTION retention.audit_of(kind text, id text)
RETURNS SETOF retention.audit
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    trimmed constant text := retention._required(id, 'id', 'Give the id of the subject to look up.');
    as_uuid constant uuid := CASE WHEN retention._fits(trimmed, 'uuid') THEN trimmed END;
    as_bigint constant bigint := CASE WHEN retention._fits(trimmed, 'bigint') THEN trimmed END;
    known_kind constant text := (
        SELECT s.kind FROM retention._subject AS s WHERE lower(s.kind) = lower(btrim(audit_of.kind))
        UNION ALL
        SELECT a.subject_kind FROM retention._audit AS a
        WHERE kind IS NOT NULL AND lower(a.subject_kind) = lower(btrim(kind))
        LIMIT 1);
    as_text constant text[] := retention._spellings(
        known_kind, array_remove(ARRAY[id, trimmed, as_uuid::text, upper(as_uuid::text)], NULL),
        '-infinity', 'infinity');
BEGIN
    IF kind IS NOT NULL AND known_kind IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('there is no subject of kind "%s"', kind), HINT = 'See retention.subjects.';
    END IF;
    RETURN QUERY
    SELECT a.audit_id, a.run_id, a.policy, a.target, a.action, a.subject_kind, hit.subject_id,
        (SELECT sum(coalesce(a.counts[place], 1))::bigint FROM unnest(hit.places) AS place),
        a.cutoff, a.policy_ref, a.actor, a.db_user::text, a.purged_at, a.partition, a.approval
    FROM retention._audit AS a, LATERAL (
        SELECT as_uuid::text, array_positions(a.uuid_ids, as_uuid) WHERE as_uuid IS NOT NULL
        UNION ALL
        SELECT as_bigint::text, array_positions(a.bigint_ids, as_bigint) WHERE as_bigint IS NOT NULL
        UNION ALL
        SELECT spelling, array_positions(a.text_ids, spelling) FROM unnest(as_text) AS spelling
        -- Keeps each search from being repeated in the WHERE clause.
        OFFSET 0
    ) AS hit (subject_id, places)
    WHERE a.subject_kind = coalesce(known_kind, a.subject_kind) AND hit.places <> '{}'
    ORDER BY a.purged_at, a.target;
END
$$;
COMMENT ON FUNCTION retention.audit_of IS
'The rows of retention.audit for one subject, found without unpacking the others. A NULL kind means any.';
