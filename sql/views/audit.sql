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
        packed.subject_id,
        sum(coalesce(packed.affected, 1))::bigint AS affected
    FROM
        unnest(coalesce(a.uuid_ids::text[], a.bigint_ids::text[], a.text_ids), a.counts)
            AS packed (subject_id, affected)
    GROUP BY packed.subject_id
) AS s ON true;
COMMENT ON VIEW retention.audit IS 'What was removed or changed: a row for each batch, table and subject.';
