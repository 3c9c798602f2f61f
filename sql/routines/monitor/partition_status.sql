-- For status. `overdue_by` is how long the oldest row that could go has been due.
CREATE OR REPLACE FUNCTION retention._partition_status(
    policy retention._policy, params jsonb, unpurged interval,
    OUT covered_until timestamptz, OUT running_out boolean, OUT overdue_by interval, OUT is_exact boolean
)
LANGUAGE plpgsql
AS $$
DECLARE
    horizon constant jsonb := retention._ask('partitions.time_covered', jsonb_build_object(
        'table', retention._required_layout(policy), 'now', retention._microseconds(now())));
    p record;
    probed record;
    all_exact boolean := true;
BEGIN
    covered_until := horizon ->> 'covered_until';
    running_out := horizon -> 'running_out';
    FOR p IN
        SELECT * FROM retention._describe_partitions(policy, params) AS d WHERE d.is_expired OR d.bounds = 'DEFAULT'
    LOOP
        CONTINUE WHEN p.is_expired AND overdue_by > '0';
        probed := retention._overdue(policy, params, unpurged, p.oid);
        all_exact := all_exact AND probed.is_exact;
        -- A partition's rows are not due before the partition is.
        overdue_by := greatest(overdue_by,
            least(coalesce(probed.overdue_by, '0'), (params ->> 'as_of')::timestamptz - p.drops_at));
    END LOOP;
    overdue_by := coalesce(overdue_by, '0');
    is_exact := all_exact;
EXCEPTION WHEN lock_not_available THEN
    -- The horizon needs no lock, and matters most when the table is locked.
    RETURN;
END
$$;
