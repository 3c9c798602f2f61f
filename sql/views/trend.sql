CREATE OR REPLACE VIEW retention.trend AS
SELECT
    s.day,
    s.target,
    s.row_count AS estimated_rows,
    s.bytes,
    s.partitions
FROM retention._size_sample AS s;
COMMENT ON VIEW retention.trend IS
'The estimated rows, bytes and partitions of each table under a policy, for each UTC day of the last two years.';

CREATE OR REPLACE VIEW retention.audit_by_day AS
SELECT
    (a.purged_at AT TIME ZONE 'UTC')::date AS day, -- noqa: RF04
    a.policy,
    a.target,
    a.action,
    sum(a.affected)::bigint AS affected
FROM retention._audit AS a
GROUP BY (a.purged_at AT TIME ZONE 'UTC')::date, a.policy, a.target, a.action;
COMMENT ON VIEW retention.audit_by_day IS 'The audit''s totals for each UTC day, policy, table and action.';
