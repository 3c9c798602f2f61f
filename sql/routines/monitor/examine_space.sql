-- The tables that policies reach, and that keep much more disk than their rows need.
CREATE OR REPLACE FUNCTION retention._examine_space()
RETURNS SETOF retention.finding
LANGUAGE sql
AS $$
    SELECT 'info', i.rel::regclass::text, format(
        'about %s of its %s are free inside its files, where new rows can use them; a rewrite returns them to the '
        'disk, but needs room for a copy and locks the table meanwhile (pg_repack does not)%s',
        pg_size_pretty(i.free_bytes), pg_size_pretty(i.bytes),
        CASE WHEN i.leaves = 0 THEN '; after "pg-retention convert", disk comes back as rows expire' END),
        i.reclaim_with
    FROM retention._stored_tables(ARRAY(
        SELECT retention._root(to_regclass(p.target)) FROM retention._policy AS p
        UNION
        SELECT o.rel FROM retention._owned_by(ARRAY(
            SELECT to_regclass(p.target) FROM retention._policy AS p WHERE p.type <> 'clear'), upwards => false) AS o
    )) AS i
    WHERE i.reclaim_with IS NOT NULL
$$;
