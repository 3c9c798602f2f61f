-- For status. `overdue_by` is how long the oldest row that could go has been due.
CREATE OR REPLACE FUNCTION retention._partition_horizon(
    policy retention._policy, OUT covered_until timestamptz, OUT running_out boolean, OUT overdue_by interval
)
LANGUAGE plpgsql
AS $$
DECLARE
    horizon constant jsonb := retention._ask('partitions.creation.horizon', jsonb_build_object(
        'table', retention._required_layout(policy), 'now', retention._microseconds(now())));
BEGIN
    covered_until := horizon ->> 'covered_until';
    running_out := horizon -> 'running_out';
END
$$;
