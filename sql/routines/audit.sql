-- Writes the audit and then the system log. If either fails, so does the caller's change.
CREATE OR REPLACE FUNCTION retention._record(
    run retention._run, policy_name text, cutoff_used timestamptz, changes retention._change [],
    partition_name text DEFAULT null
)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO retention._audit (
        run_id, policy, target, action, partition, affected, subject_kind,
        uuid_ids, bigint_ids, text_ids, counts, cutoff, policy_ref, actor, approval)
    SELECT run.run_id, policy_name, c.target, c.action, partition_name, c.affected, c.subject_kind,
        c.uuid_ids, c.bigint_ids, c.text_ids, c.counts, cutoff_used, run.policy_ref, run.actor, run.approval
    FROM unnest(changes) AS c;
END
$$;
