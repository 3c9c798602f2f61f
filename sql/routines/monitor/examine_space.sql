-- The tables that policies reach, and that keep much more disk than their rows need.
CREATE OR REPLACE FUNCTION retention._examine_space()
RETURNS SETOF retention.finding
LANGUAGE sql
AS $$
    SELECT 'info', i.target, format(
        'about %s of its %s are free inside its files, where new rows can use them; a rewrite returns them to the '
        'disk, but needs room for a copy and locks the table meanwhile (pg_repack does not)%s',
        pg_size_pretty(i.free_bytes), pg_size_pretty(i.bytes),
        CASE WHEN i.partitions IS NULL THEN '; after "pg-retention convert", disk comes back as rows expire' END),
        i.reclaim_with
    FROM retention._inventory() AS i
    WHERE i.reclaim_with IS NOT NULL AND (i.policies IS NOT NULL OR i.cascades_from IS NOT NULL)
$$;
