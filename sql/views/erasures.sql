CREATE OR REPLACE VIEW retention.erasure_rules AS
SELECT
    r.target,
    r.kind,
    r.action,
    r.id,
    array(SELECT jsonb_array_elements_text(r.compiled -> 'columns')) AS columns, -- noqa: RF04
    r.arguments -> 'set_to' AS set_to,
    r.arguments ->> 'reason' AS reason,
    r.subject_target,
    r.name,
    r.arguments,
    r.author::text AS author,
    r.changed_at
FROM retention._erasure_rule AS r;
COMMENT ON VIEW retention.erasure_rules IS
'What an erasure does to each table, and by which subject it finds the rows.';

CREATE OR REPLACE VIEW retention.erasures AS
SELECT
    e.request_id,
    e.kind,
    e.subject_id,
    e.state,
    e.due_at,
    e.finished_at,
    e.problem,
    e.state IN ('waiting', 'incomplete') AND e.due_at < statement_timestamp() AS is_late,
    e.requested_at,
    e.starts_at,
    e.reason,
    e.actor,
    e.db_user::text AS db_user,
    e.checked_at,
    e.reopened_at,
    e.cancel_reason,
    e.cancelled_by,
    -- The part before the colon tells which key it was made with.
    (SELECT left(encode(sha256(k.key), 'hex'), 8) FROM retention._erasure_key AS k)
    || ':' || encode(e.id_digest, 'hex') AS id_digest
FROM retention._erasure AS e;
COMMENT ON VIEW retention.erasures IS
'Each request to erase a subject: waiting, blocked, incomplete, done or cancelled.';
