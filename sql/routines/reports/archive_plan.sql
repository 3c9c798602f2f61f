-- Adds to a line of the plan where its rows are copied to, and about how much room they take there.
CREATE OR REPLACE FUNCTION retention._with_archive(policy retention._policy, line retention.plan_row)
RETURNS retention.plan_row
LANGUAGE plpgsql
AS $$
DECLARE
    home constant text := (SELECT a.schema FROM retention._archive AS a WHERE a.policy = (_with_archive.policy).name);
    rel oid;
    extent jsonb;
BEGIN
    IF home IS NULL OR line.action = 'create_partition' THEN
        RETURN line;
    END IF;
    rel := to_regclass(line.target);
    extent := retention._extent(rel);
    line.archived_bytes := (
        SELECT coalesce((extent ->> 'table_bytes')::numeric, sum(pg_table_size(t.oid::oid)), 0)
        FROM jsonb_array_elements_text(extent -> 'tables') AS t (oid))
        * line.affected / greatest((extent -> 'rows')::numeric, line.affected, 1);
    line.note := concat_ws('; ', line.note, format('archived in %s%s',
        coalesce((
            SELECT min(t.archive::regclass::text) FROM retention._archive_tables() AS t
            WHERE t.policy = (_with_archive.policy).name AND t.source = retention._root(rel)
                AND t.action = CASE WHEN line.action IN ('clear', 'set_null') THEN line.action ELSE 'delete' END),
            'schema ' || quote_ident(home)),
        ' (about ' || pg_size_pretty(nullif(line.archived_bytes, 0)) || ')'));
    RETURN line;
END
$$;
