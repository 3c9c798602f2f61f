CREATE OR REPLACE VIEW retention.inventory AS
SELECT
    i.target,
    i.rows,
    i.bytes,
    i.partitions,
    i.policies,
    i.cascades_from,
    i.subjects,
    i.likely_clock,
    (i.policies IS NOT null AND i.uncovered IS null) OR i.cascades_from IS NOT null AS covered,
    i.uncovered,
    i.free_bytes,
    i.reclaim_with
FROM retention._inventory() AS i;
COMMENT ON VIEW retention.inventory IS
'Every table, largest first, with its estimated rows, its size and free room, the policies on it and a likely clock.';
