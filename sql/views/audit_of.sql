-- Beside the view whose rows it returns. Each packed array is searched in its own type, and never unpacked.
CREATE OR REPLACE FUNCTION retention.audit_of(kind text, id text)
RETURNS SETOF retention.audit
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    as_uuid constant uuid := retention._as_uuid(id);
    as_bigint constant bigint := retention._as_bigint(id);
BEGIN
    IF kind IS NOT NULL AND NOT EXISTS (SELECT FROM retention._subject AS s WHERE s.kind = audit_of.kind)
        AND NOT EXISTS (SELECT FROM retention._audit AS a WHERE a.subject_kind = kind) THEN
        RAISE undefined_object USING
            MESSAGE = format('there is no subject of the kind "%s"', kind),
            HINT = 'See retention.subjects.';
    END IF;
    RETURN QUERY
    SELECT a.audit_id, a.run_id, a.policy, a.target, a.action, a.subject_kind,
        CASE WHEN a.uuid_ids IS NOT NULL THEN as_uuid::text WHEN a.bigint_ids IS NOT NULL THEN as_bigint::text ELSE id END,
        (SELECT sum(coalesce(a.counts[place], 1))::bigint FROM unnest(hit.places) AS place),
        a.cutoff, a.policy_ref, a.actor, a.db_user::text, a.purged_at, a.partition, a.approval
    FROM retention._audit AS a, LATERAL (
        SELECT CASE
            WHEN a.uuid_ids IS NOT NULL AND as_uuid IS NOT NULL THEN array_positions(a.uuid_ids, as_uuid)
            WHEN a.bigint_ids IS NOT NULL AND as_bigint IS NOT NULL THEN array_positions(a.bigint_ids, as_bigint)
            ELSE array_positions(a.text_ids, id)
        END OFFSET 0
    ) AS hit (places)
    WHERE a.subject_kind = coalesce(kind, a.subject_kind) AND id IS NOT NULL AND hit.places <> '{}'
    ORDER BY a.purged_at, a.target;
END
$$;
COMMENT ON FUNCTION retention.audit_of IS
'The rows of retention.audit for one subject, found without unpacking the others. A NULL kind means any.';
