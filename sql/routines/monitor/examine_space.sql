-- Those of these tables that could have a part worth rewriting, going by the statistics. Measuring opens every file.
CREATE OR REPLACE FUNCTION retention._worth_measuring(tables oid[])
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._has_citus() OR retention._has_timescale() THEN
        RETURN tables;
    END IF;
    RETURN ARRAY(
        SELECT DISTINCT retention._root(c.oid) FROM pg_class AS c
        WHERE c.relkind = 'r' AND CASE WHEN retention._root(c.oid) IN (SELECT unnest(tables)) THEN
            pg_stat_get_dead_tuples(c.oid) + pg_stat_get_dead_tuples(c.reltoastrelid) > 0
            OR retention._least_worth_rewriting() / 2 <= current_setting('block_size')::bigint * (
                SELECT sum(part.relpages) FROM pg_class AS part
                WHERE part.oid = ANY (ARRAY[c.oid, c.reltoastrelid] || ARRAY(
                    SELECT i.indexrelid FROM pg_index AS i WHERE c.relhasindex AND i.indrelid = c.oid))) END);
END
$$;

-- The tables that policies reach, and that keep much more disk than their rows need.
CREATE OR REPLACE FUNCTION retention._examine_space()
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    tables constant oid[] := retention._worth_measuring(ARRAY(
        SELECT retention._root(to_regclass(p.target)) FROM retention._policy AS p
        UNION
        SELECT o.rel FROM retention._owned_by(ARRAY(
            SELECT to_regclass(p.target) FROM retention._policy AS p WHERE p.type <> 'clear'), upwards => false) AS o));
BEGIN
    IF tables = '{}' THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'info', i.rel::regclass::text, format(
        'about %s of its %s are free inside its files, where new rows can use them; a rewrite returns them to the '
        'disk, but needs room for a copy and locks the table meanwhile (pg_repack does not)%s',
        pg_size_pretty(i.free_bytes), pg_size_pretty(i.bytes),
        CASE WHEN i.leaves = 0 THEN '; after "pg-retention convert", disk comes back as rows expire' END),
        i.reclaim_with
    FROM retention._stored_tables(tables) AS i WHERE i.reclaim_with IS NOT NULL;
END
$$;
