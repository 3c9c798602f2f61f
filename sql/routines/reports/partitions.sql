-- The rows of the partitions view.

-- Counted where that is quick, since a small table often has no statistics; otherwise estimated.
CREATE OR REPLACE FUNCTION retention._partition_rows(policy retention._policy, partition oid)
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    blocks constant bigint := retention._total_blocks(partition);
BEGIN
    RETURN CASE
        WHEN blocks = 0 THEN 0
        WHEN blocks > 256 THEN (retention._extent(partition) -> 'rows')::numeric
        ELSE (SELECT retention._query(NULL::bigint, retention._partition_context(policy),
            'SELECT count(*) FROM ' || retention._partition_name(partition)))
    END;
END
$$;

CREATE OR REPLACE FUNCTION retention._partitions()
RETURNS TABLE (
    policy text, target text, partition text, lower_bound timestamptz, upper_bound timestamptz, is_default boolean,
    rows bigint, bytes bigint, drops_at timestamptz, pinned_by text
)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
AS $$
DECLARE
    params constant jsonb := retention._run_parameters();
    stored retention._policy;
    p record;
    verdict record;
BEGIN
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    FOR stored IN
        SELECT * FROM retention._policy AS s
        WHERE s.type = 'partition' AND NOT retention._is_of_dropped_tenant(s.target, s.target_oid) ORDER BY s.name
    LOOP
        policy := stored.name;
        target := stored.target;
        BEGIN
            FOR p IN SELECT * FROM retention._describe_partitions(stored, params, only_due => false) LOOP
                SELECT retention._partition_name(p.oid), p.lower_bound, p.upper_bound,
                    (SELECT pg_get_expr(c.relpartbound, 0) = 'DEFAULT' FROM pg_class AS c WHERE c.oid = p.oid),
                    NULL, NULL, p.drops_at, NULL
                INTO partition, lower_bound, upper_bound, is_default, rows, bytes, drops_at, pinned_by;
                BEGIN
                    bytes := retention._partition_bytes(p.oid);
                    IF p.is_expired THEN
                        verdict := retention._judge_partition(stored, params, p.oid);
                        pinned_by := verdict.pinned_by;
                        rows := coalesce(verdict.free_rows, (
                            SELECT c.affected + c.held + c.protected + c.no_clock
                            FROM unnest(verdict.counts[1:1]) AS c));
                    ELSE
                        rows := retention._partition_rows(stored, p.oid);
                    END IF;
                EXCEPTION WHEN OTHERS THEN
                    pinned_by := 'not counted: ' || SQLERRM;
                END;
                RETURN NEXT;
            END LOOP;
        EXCEPTION WHEN OTHERS THEN
            -- One policy's trouble must not hide the others' partitions.
            SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'broken: ' || SQLERRM
            INTO partition, lower_bound, upper_bound, is_default, rows, bytes, drops_at, pinned_by;
            RETURN NEXT;
        END;
    END LOOP;
END
$$;
