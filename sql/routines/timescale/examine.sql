-- What doctor() finds in TimescaleDB's own jobs and in its continuous aggregates.

-- The tables in which a hold or a minimum can keep a row, now or once one is placed.
CREATE OR REPLACE FUNCTION retention._tables_that_holds_reach()
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT retention._with_owned(ARRAY(
        SELECT to_regclass(s.target)::oid FROM retention._subject AS s
        UNION SELECT (d.subject).target_oid FROM retention._derived_subjects() AS d
        UNION SELECT to_regclass(m.target) FROM retention._minimum AS m
        UNION SELECT to_regclass(h.target) FROM retention._hold AS h WHERE h.kind IS NULL AND h.released_at IS NULL))
$$;

CREATE OR REPLACE FUNCTION retention._continuous_aggregates()
RETURNS SETOF retention._continuous_aggregate
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY EXECUTE format($query$
        SELECT format('%%I.%%I', a.user_view_schema, a.user_view_name), own.rel, source.rel
        FROM %s AS a
        JOIN retention._hypertables() AS own ON own.id = a.mat_hypertable_id
        JOIN retention._hypertables() AS source ON source.id = a.raw_hypertable_id
    $query$, retention._timescale_catalog('continuous_agg'));
END
$$;

CREATE OR REPLACE FUNCTION retention._refresh_jobs()
RETURNS SETOF retention._timescale_job
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY EXECUTE format($query$
        SELECT j.id, h.rel, j.config FROM %s AS j JOIN retention._hypertables() AS h ON h.id = j.hypertable_id
        WHERE j.proc_name = 'policy_refresh_continuous_aggregate' AND j.proc_schema LIKE '\_timescaledb\_%%'
    $query$, retention._timescale_catalog('bgw_job'));
END
$$;

-- A job that is not scheduled counts too, since one call runs it. This reads a view that every release of
-- TimescaleDB has, because such a job is as dangerous on a hypertable that is refused.
CREATE OR REPLACE FUNCTION retention._examine_retention_jobs()
RETURNS SETOF retention.finding
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY EXECUTE format($query$
        SELECT CASE WHEN j.is_reached THEN 'error' ELSE 'warning' END, j.name,
            'TimescaleDB''s retention job ' || j.id || ' drops its chunks '
                || CASE WHEN j.is_reached THEN 'whatever holds and minimums say, and ' ELSE '' END || 'with no audit',
            'SELECT ' || $1 || '.remove_retention_policy(' || quote_literal(j.name) || ');'
        FROM (
            SELECT j.job_id AS id, t.rel, t.rel = ANY ($2) AS is_reached,
                coalesce(quote_ident(a.view_schema) || '.' || quote_ident(a.view_name), t.rel::regclass::text) AS name
            FROM %s AS j
            LEFT JOIN %s AS a ON (j.hypertable_schema, j.hypertable_name) IN (
                (a.view_schema, a.view_name), (a.materialization_hypertable_schema, a.materialization_hypertable_name)),
            retention._table_named(coalesce(a.materialization_hypertable_schema, j.hypertable_schema),
                coalesce(a.materialization_hypertable_name, j.hypertable_name)) AS t (rel)
            WHERE j.proc_name = 'policy_retention') AS j
        WHERE j.is_reached OR j.rel IN (SELECT to_regclass(p.target) FROM retention._policy AS p)
    $query$, to_regclass('timescaledb_information.jobs'), to_regclass('timescaledb_information.continuous_aggregates'))
    USING retention._timescale_schema()::text, retention._tables_that_holds_reach();
END
$$;

-- A purge marks its times as changed, so a refresh that reaches back to them finds no rows there.
CREATE OR REPLACE FUNCTION retention._examine_refresh_jobs(params jsonb)
RETURNS SETOF retention.finding
LANGUAGE sql STABLE
AS $$
    SELECT 'warning', a.name,
        format('its refresh job %s reaches back to rows that policy "%s" removes, and will remove their sums too',
            j.id, p.name),
        NULL
    FROM retention._refresh_jobs() AS j
    JOIN retention._continuous_aggregates() AS a ON a.rel = j.rel
    JOIN retention._policy AS p ON to_regclass(p.target) = a.source AND p.type <> 'clear'
    -- An offset that is a number is in the table's own unit, and is not judged.
    WHERE CASE jsonb_typeof(j.config -> 'start_offset')
        WHEN 'string' THEN now() - (j.config ->> 'start_offset')::interval < retention._cutoff(p.name, params)
        WHEN 'number' THEN false ELSE true END
$$;

-- An aggregate that has a subject's id column keeps that person's figures after an erasure.
CREATE OR REPLACE FUNCTION retention._examine_aggregates()
RETURNS SETOF retention.finding
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE aggregate AS MATERIALIZED (
        SELECT * FROM retention._continuous_aggregates()
    ), built_on (rel, source) AS (
        SELECT a.rel, a.source FROM aggregate AS a
        UNION SELECT b.rel, a.source FROM built_on AS b JOIN aggregate AS a ON a.rel = b.source
    ), subject AS (
        SELECT to_regclass(s.target)::oid AS rel, s.kind, s.compiled ->> 'column' AS id_column FROM retention._subject AS s
        UNION SELECT (d.subject).target_oid, (d.subject).kind, (d.subject).id FROM retention._derived_subjects() AS d
    )
    SELECT DISTINCT ON (a.name, s.kind) CASE WHEN c.attname IS NULL THEN 'info' ELSE 'error' END, a.name,
        format(CASE WHEN c.attname IS NULL THEN 'it still counts the rows of an erased "%s" until their times are refreshed'
            ELSE 'an erasure of a "%s" leaves that subject''s rows in this continuous aggregate' END, s.kind),
        CASE WHEN c.attname IS NOT NULL THEN format(
            'SELECT retention.set_subject(%1$L, %2$L, %3$L); SELECT retention.set_erasure_rule(%1$L, %2$L, ''delete'');',
            a.rel::regclass, s.kind, quote_ident(c.attname)) END
    FROM aggregate AS a JOIN built_on AS b USING (rel) JOIN subject AS s ON s.rel = b.source
    LEFT JOIN pg_attribute AS c ON c.attrelid = a.rel AND c.attname = s.id_column::name AND NOT c.attisdropped
    WHERE s.kind IN (SELECT r.kind FROM retention._erasure_rule AS r)
        AND NOT EXISTS (SELECT FROM retention._erasure_rule AS r WHERE r.kind = s.kind AND to_regclass(r.target) = a.rel)
    ORDER BY a.name, s.kind, c.attname
$$;

CREATE OR REPLACE FUNCTION retention._examine_timescale(params jsonb)
RETURNS SETOF retention.finding
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._timescale_schema() IS NOT NULL THEN
        RETURN QUERY SELECT * FROM retention._examine_retention_jobs();
    END IF;
    IF retention._has_timescale() THEN
        RETURN QUERY SELECT * FROM retention._examine_refresh_jobs(params)
        UNION ALL SELECT * FROM retention._examine_aggregates();
    END IF;
END
$$;
