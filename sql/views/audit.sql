CREATE OR REPLACE VIEW retention.audit AS
SELECT
    a.audit_id,
    a.run_id,
    a.policy,
    a.target,
    a.action,
    a.subject_kind,
    s.subject_id,
    coalesce(s.affected, a.affected) AS affected,
    a.cutoff,
    a.policy_ref,
    a.actor,
    a.db_user::text AS db_user,
    a.purged_at,
    a.partition,
    a.approval
FROM retention._audit AS a
LEFT JOIN LATERAL (
    SELECT
        coalesce(packed.uuid_id::text, packed.bigint_id::text, packed.text_id) AS subject_id,
        sum(coalesce(packed.affected, 1))::bigint AS affected
    FROM
        unnest(a.uuid_ids, a.bigint_ids, a.text_ids, a.counts)
            AS packed (uuid_id, bigint_id, text_id, affected)
    GROUP BY packed.uuid_id, packed.bigint_id, packed.text_id
) AS s ON true;
COMMENT ON VIEW retention.audit IS 'What was removed or changed: a row for each batch, table and subject.';
