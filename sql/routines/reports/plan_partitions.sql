-- What rotation will do, for the plan, the partitions view and status. Nothing here writes.

-- `only_due` leaves out the partitions that lie wholly after the cutoff.
CREATE OR REPLACE FUNCTION retention._describe_partitions(
    policy retention._policy, params jsonb, only_due boolean DEFAULT true
)
RETURNS TABLE (
    oid oid, bounds text, lower_bound timestamptz, upper_bound timestamptz, drops_at timestamptz,
    is_expired boolean, holds_cutoff boolean, expires_by_row boolean
)
LANGUAGE sql
AS $$
    SELECT * FROM jsonb_to_recordset(retention._ask('partitions.describe_partitions', jsonb_build_object(
        'table', retention._required_layout(policy),
        'cutoff', retention._microseconds(retention._cutoff(policy.name, params)),
        'only_due', only_due, 'keep', params -> 'keep', 'policies', CASE WHEN policy.compiled ->> 'keep' IS NOT NULL
            THEN jsonb_build_object(policy.name, policy.compiled) ELSE retention._compiled_policies() END)))
        AS p (oid oid, bounds text, lower_bound timestamptz, upper_bound timestamptz, drops_at timestamptz,
              is_expired boolean, holds_cutoff boolean, expires_by_row boolean)
    WHERE NOT (SELECT i.inhdetachpending FROM pg_inherits AS i WHERE i.inhrelid = p.oid)
$$;

-- A table or a partition with its indexes, wherever its rows are.
CREATE OR REPLACE FUNCTION retention._partition_bytes(partition oid)
RETURNS bigint
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._is_sharded(partition) THEN
        RETURN retention._sharded_bytes(partition);
    END IF;
    RETURN (SELECT sum(pg_total_relation_size(t)) FROM unnest(retention._partition_tree(partition)) AS t)
        + retention._compressed_bytes(ARRAY[partition]);
END
$$;

-- What a purge would do to an expired partition: drop `free_rows` with it, or else delete as `counts`
-- say, and then drop it unless it is `pinned_by` something. `wanted` and `held_ids` are as in _plan_rows.
CREATE OR REPLACE FUNCTION retention._judge_partition(
    policy retention._policy, params jsonb, partition oid, rels oid[] DEFAULT null, tids tid[] DEFAULT null,
    INOUT wanted jsonb DEFAULT null, INOUT held_ids retention._ids[] DEFAULT null,
    OUT free_rows bigint, OUT counts retention._count[], OUT estimate text, OUT pinned_by text, OUT freed_by text
)
LANGUAGE plpgsql
AS $$
DECLARE
    query constant jsonb := retention._ask('purge.count_partition', jsonb_build_object(
        'facts', retention._facts(policy, params, partition), 'after_others', rels IS NOT NULL));
BEGIN
    pinned_by := CASE WHEN (query -> 'is_held')::boolean THEN 'a table hold'
        ELSE retention._partition_dependant(partition) END;
    IF pinned_by IS NULL AND wanted IS DISTINCT FROM query -> 'held' THEN
        wanted := query -> 'held';
        held_ids := retention._held_ids(wanted, params);
    END IF;
    BEGIN
        free_rows := retention._query(NULL::bigint, query -> 'context', query ->> 'count', NULL, held_ids, rels, tids)
        WHERE pinned_by IS NULL;
    EXCEPTION WHEN SQLSTATE '@pinned@' THEN
        free_rows := NULL;
    END;
    IF free_rows = 0 OR (free_rows > 0 AND NOT retention._has_delete_trigger(retention._partition_tree(partition))
        AND NOT retention._must_be_copied(policy, partition)) THEN
        RETURN;
    END IF;
    free_rows := NULL;
    SELECT p.counts, p.estimate, p.freed_by INTO counts, estimate, freed_by
    FROM retention._plan_rows(policy, params, partition, rels, tids, wanted => wanted, held_ids => held_ids) AS p;
    SELECT nullif(concat_ws(', ', pinned_by, retention._rows(c.held) || CASE WHEN c.held > 0 THEN ' held' END,
        retention._rows(c.protected) || CASE WHEN c.protected > 0 THEN ' referenced' END,
        retention._rows(c.no_clock) || CASE WHEN c.no_clock > 0 THEN ' with no clock' END), '')
    INTO pinned_by FROM unnest(counts[1:1]) AS c;
END
$$;

-- Says how long the rows of the partition that holds the cutoff outlive their period.
CREATE OR REPLACE FUNCTION retention._kept_whole_note(partition oid, drops_at timestamptz)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('%s is kept whole %s', retention._partition_name(partition), CASE WHEN drops_at IS NOT NULL
        THEN to_char(drops_at AT TIME ZONE 'UTC', '"until" YYYY-MM-DD HH24:MI "UTC"')
        ELSE 'for ever, having no upper bound' END)
$$;

-- `rels` and `tids` are rows that earlier policies remove; `unforeseen` is one whose removals are not among them.
-- `freed_by` is a later one that removes rows which can protect this policy's.
CREATE OR REPLACE FUNCTION retention._plan_partitions(
    policy retention._policy, params jsonb, rels oid[], tids tid[], unforeseen text, freed_by text
)
RETURNS SETOF retention.plan_row
LANGUAGE plpgsql
AS $$
DECLARE
    parent constant oid := to_regclass(policy.target);
    total retention._count := ROW(policy.target, parent, 'drop_partition', 0, 0, 0, 0, 0, NULL, NULL);
    nothing constant retention._count := total;
    estimate text := 'policy "' || unforeseen || '" runs first, and may change which rows go';
    p record;
    verdict record;
    counts retention._count[] := '{}';
    dropped text[];
    pinned text[];
    kept_whole text;
    wanted jsonb;
    held_ids retention._ids[];
BEGIN
    PERFORM retention._assert_unit_fits(policy, params);
    FOR p IN SELECT * FROM retention._describe_partitions(policy, params) LOOP
        IF p.expires_by_row THEN
            SELECT r.counts, r.estimate, r.freed_by INTO verdict
            FROM retention._plan_rows(policy, params, p.oid, rels, tids) AS r;
        ELSIF p.is_expired THEN
            verdict := retention._judge_partition(policy, params, p.oid, rels, tids, wanted, held_ids);
            wanted := verdict.wanted;
            held_ids := verdict.held_ids;
            IF verdict.pinned_by IS NULL THEN
                dropped := dropped || retention._partition_name(p.oid);
            ELSE
                pinned := pinned || format('%s (%s)', retention._partition_name(p.oid), verdict.pinned_by);
            END IF;
            total.affected := total.affected + coalesce(verdict.free_rows, 0);
            total.bytes := total.bytes + CASE WHEN verdict.free_rows IS NULL THEN 0
                ELSE retention._partition_bytes(p.oid) END;
        ELSE
            kept_whole := CASE WHEN p.holds_cutoff THEN retention._kept_whole_note(p.oid, p.drops_at)
                ELSE kept_whole END;
            CONTINUE;
        END IF;
        counts := counts || verdict.counts;
        estimate := coalesce(estimate, verdict.estimate,
            retention._doubt_of_protected(verdict.counts[1], coalesce(freed_by, verdict.freed_by)));
    END LOOP;
    RETURN NEXT retention._plan_row(policy.name, params, total, concat_ws('; ', 'estimate: ' || estimate,
        'drops ' || retention._listing(dropped), 'keeps ' || retention._listing(pinned), kept_whole,
        'a DROP does not reach the subscribers of publication ' || retention._publications_of(parent)));
    RETURN QUERY SELECT r.* FROM retention._sum_counts(counts) AS c,
        retention._plan_row(policy.name, params, c, 'estimate: ' || estimate) AS r;
    total := nothing;
    total.action := 'create_partition';
    RETURN QUERY SELECT r.*
    FROM retention._ask('partitions.creation_note', jsonb_build_object(
            'table', retention._partition_layout(policy),
            'now', retention._microseconds((params ->> 'as_of')::timestamptz))) AS missing,
        retention._plan_row(policy.name, params, total, missing #>> '{}') AS r
    WHERE missing IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION retention._listing(names text[])
RETURNS text
LANGUAGE sql STRICT
AS $$
    SELECT retention._ask('partitions.name_some', jsonb_build_object('names', names)) #>> '{}'
$$;

-- One count for each table and action.
CREATE OR REPLACE FUNCTION retention._sum_counts(counts retention._count[])
RETURNS SETOF retention._count
LANGUAGE sql
AS $$
    SELECT c.target, min(c.target_oid), c.action, sum(c.affected)::bigint, sum(c.held)::bigint,
        sum(c.protected)::bigint, sum(c.no_clock)::bigint,
        sum(retention._bytes_of(c.target_oid, CASE c.action WHEN 'set_null' THEN 0 ELSE c.affected END))::bigint,
        NULL::oid[], NULL::tid[]
    FROM unnest(counts) WITH ORDINALITY AS c
    GROUP BY c.target, c.action
    ORDER BY min(c.ordinality)
$$;
