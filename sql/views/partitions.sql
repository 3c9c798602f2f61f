CREATE OR REPLACE VIEW retention.partitions AS
SELECT
    p.policy,
    p.target,
    p.partition,
    p.lower_bound,
    p.upper_bound,
    p.is_default,
    p.rows,
    p.bytes,
    p.drops_at,
    p.pinned_by
FROM retention._partitions() AS p;
COMMENT ON VIEW retention.partitions IS
'Each partition under a policy: its bounds and size, when it can be dropped, and once that is past, what keeps it.';
