-- Where PostgreSQL's statistics would mislead its plans.

-- True if, without statistics, PostgreSQL guesses that no row of the table fits in a block. It counts four
-- bytes for each character of a char(n), and about half of that, up to 516, for a varchar(n).
CREATE OR REPLACE FUNCTION retention._looks_too_wide(rel oid)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT sum(CASE a.atttypid
            WHEN 'bpchar'::regtype THEN greatest(4 * a.atttypmod, 32)
            WHEN 'varchar'::regtype THEN least(greatest(2 * a.atttypmod, 32), 516)
            ELSE CASE WHEN a.attlen > 0 THEN a.attlen ELSE 32 END
        END) > 8000
        FROM pg_attribute AS a WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped);
END
$$;

-- The tables in `facts` that PostgreSQL may take for nearly empty though they are not: their statistics are
-- missing, or date from a time when they were. It would join them by comparing every row with every other, so
-- the planner has them read once and hashed. A large table is left to its indexes unless it is known to have rows.
CREATE OR REPLACE FUNCTION retention._underestimated(facts jsonb)
RETURNS bigint[]
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
AS $$
DECLARE
    -- Up to the first size no plan is slow, and up to the second a scan is cheap.
    tiny constant bigint := 16 * 1024;
    small constant bigint := 16 * 1024 * 1024;
    few constant integer := 50;
BEGIN
    -- Partitions are left out: they are many, and their estimates add up.
    RETURN ARRAY(
        SELECT c.oid::bigint
        FROM pg_class AS c
        WHERE c.oid = ANY (ARRAY(SELECT jsonb_path_query(facts, '$.tables[*] ? (@.oid == @.root).oid')::bigint::oid))
            AND CASE
                WHEN c.relkind <> 'r' OR c.reltuples >= few THEN false
                WHEN c.relpages = 0 OR c.reltuples < 0
                    THEN retention._looks_too_wide(c.oid) AND pg_relation_size(c.oid) > tiny
                -- PostgreSQL assumes that the blocks which came since are as full as those that it counted.
                WHEN c.reltuples / c.relpages * pg_relation_size(c.oid) / 8192 >= few THEN false
                ELSE pg_relation_size(c.oid) BETWEEN tiny + 1 AND small OR pg_stat_get_live_tuples(c.oid) > 20 * few
            END);
END
$$;
