-- Judging and counting a locked partition in ranges of blocks. It fails as "pinned" if the partition is not
-- free, and as "gave_way" if the application waits for it.

-- Counted in well under lock_timeout, so that whoever waits is noticed in time.
CREATE OR REPLACE FUNCTION retention._blocks_per_tally()
RETURNS bigint
LANGUAGE sql IMMUTABLE
AS $$ SELECT 1024::bigint $$;

-- The inputs of a statement that reads a range of blocks. The "cuts" divide it among parallel workers, into as many
-- parts as PARTS in the planner's drop_partition.py.
CREATE OR REPLACE FUNCTION retention._block_range(first_block bigint, span bigint, last_block bigint)
RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE
AS $$
DECLARE
    parts constant integer := 6;
    cuts text[];
BEGIN
    FOR n IN 0..parts LOOP
        cuts := cuts || format('(%s,0)', first_block + least(span, last_block - first_block) * n / parts);
    END LOOP;
    RETURN jsonb_build_object('from', cuts[1], 'to', cuts[parts + 1], 'cuts', cuts);
END
$$;

-- How many blocks to read next, given when the last range began and how many values it returned. Workers pay only in
-- a long range, while the application may be waiting for its end.
CREATE OR REPLACE FUNCTION retention._next_span(span bigint, began timestamptz, returned bigint)
RETURNS bigint
LANGUAGE sql
AS $$
    SELECT greatest(1, least(
        32 * retention._blocks_per_tally(), span * 16, span * 400000 / nullif(returned, 0),
        greatest(least(span, retention._blocks_per_tally()),
            span * extract(epoch FROM retention._setting('batch_target')::interval)
                / nullif(extract(epoch FROM clock_timestamp() - began), 0))))::bigint
$$;

CREATE OR REPLACE FUNCTION retention._has_run_long(began timestamptz)
RETURNS boolean
LANGUAGE sql
AS $$ SELECT clock_timestamp() - began > retention._setting('batch_target')::interval $$;

-- Fails if anyone waits for a table or a row that we have locked. Were we to wait for the parent in
-- turn, theirs could be the transaction that PostgreSQL cancels as a deadlock.
CREATE OR REPLACE FUNCTION retention._give_way(to_holds boolean)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_locks AS l
        WHERE CASE WHEN NOT l.granted AND (l.locktype <> 'advisory' OR (to_holds AND l.classid = 1919251557))
            THEN pg_backend_pid() = ANY (pg_blocking_pids(l.pid)) END) THEN
        PERFORM retention._abort_batch('@gave_way@');
    END IF;
END
$$;

-- The changes of one record, with each subject once.
CREATE OR REPLACE FUNCTION retention._merge_changes(changes retention._change[])
RETURNS retention._change[]
LANGUAGE plpgsql
AS $$
DECLARE
    alike record;
    merged retention._change;
    result retention._change[] := '{}';
BEGIN
    IF cardinality(changes) = 1 THEN
        RETURN changes;
    END IF;
    FOR alike IN
        SELECT array_agg(n) AS numbers, sum((changes[n]).affected) AS affected FROM generate_subscripts(changes, 1) AS n
        GROUP BY (changes[n]).affected IS NULL, (changes[n]).subject_kind,
            (changes[n]).uuid_ids IS NULL, (changes[n]).bigint_ids IS NULL
    LOOP
        merged := changes[alike.numbers[1]];
        merged.affected := alike.affected;
        SELECT array_agg(s.uuid_id) FILTER (WHERE merged.uuid_ids IS NOT NULL),
            array_agg(s.bigint_id) FILTER (WHERE merged.bigint_ids IS NOT NULL),
            array_agg(s.text_id) FILTER (WHERE merged.text_ids IS NOT NULL), array_agg(s.row_count)
        INTO merged.uuid_ids, merged.bigint_ids, merged.text_ids, merged.counts
        FROM (
            SELECT p.uuid_id, p.bigint_id, p.text_id, sum(p.row_count)::bigint AS row_count
            FROM (
                -- In FROM, unnest would store its rows first.
                SELECT unnest((changes[n]).uuid_ids), unnest((changes[n]).bigint_ids), unnest((changes[n]).text_ids),
                    unnest((changes[n]).counts)
                FROM unnest(alike.numbers) AS n) AS p (uuid_id, bigint_id, text_id, row_count)
            GROUP BY 1, 2, 3) AS s;
        result := result || merged;
    END LOOP;
    RETURN result;
END
$$;

-- Fails if a row that a shrink copied from this range of blocks has since been changed or deleted.
CREATE OR REPLACE FUNCTION retention._assert_unchanged(batch jsonb, blocks jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._abort_batch('@pinned@')
    WHERE (SELECT retention._query(NULL::boolean, batch -> 'context', batch ->> 'is_unchanged', blocks)) IS NOT TRUE;
END
$$;

-- What is audited for a partition. A drop is recorded even if it was empty.
CREATE OR REPLACE FUNCTION retention._changes_of_drop(policy retention._policy, counted retention._change[])
RETURNS retention._change[]
LANGUAGE plpgsql
AS $$
BEGIN
    IF cardinality(counted) = 0 THEN
        RETURN ARRAY[ROW(policy.target, 'drop_partition', 0, NULL, NULL, NULL, NULL, NULL)::retention._change];
    END IF;
    RETURN retention._merge_changes(counted);
END
$$;

-- Writes the audit of a locked partition and returns the entries for the log, or fails if it is not free.
CREATE OR REPLACE FUNCTION retention._audit_partition(
    run retention._run, policy retention._policy, partition_name text, batch jsonb, blocks bigint[], moment timestamptz
)
RETURNS jsonb
LANGUAGE plpgsql
SET work_mem = '32MB'
-- Each worker hands over a count for every subject, which PostgreSQL takes for a few hundred. So it would sort
-- them, and start workers for a range that one process reads sooner.
SET enable_sort = off
SET parallel_setup_cost = 10000
AS $$
DECLARE
    tables constant integer := greatest(cardinality(blocks), 1);
    last_block constant bigint := coalesce((SELECT max(b) FROM unnest(blocks) AS b), 0);
    most_subjects constant integer := 200000;
    held constant retention._ids[] := retention._held_ids_of(run, batch -> 'held');
    cutoff constant timestamptz := retention._cutoff(policy.name, run.terms);
    first_block bigint := 0;
    -- In each of the partition's tables.
    span bigint := greatest(retention._blocks_per_tally() / tables, 1);
    began timestamptz;
    returned integer;
    inputs jsonb;
    change retention._change;
    pending retention._change[] := '{}';
    subjects integer := 0;
    entries jsonb := '[]';
BEGIN
    IF batch ->> 'keyless_children' IS NOT NULL AND last_block > 0 THEN
        PERFORM retention._command(batch -> 'context',
            format('LOCK TABLE %s IN SHARE MODE', batch ->> 'keyless_children'));
    END IF;
    WHILE first_block < last_block LOOP
        IF first_block > 0 THEN
            PERFORM retention._give_way(to_holds => retention._has_run_long(moment));
            span := greatest(retention._next_span(span * tables, began, returned) / tables, 1);
        END IF;
        began := clock_timestamp();
        returned := 0;
        inputs := retention._block_range(first_block, span, last_block);
        first_block := first_block + span;
        PERFORM retention._assert_unchanged(batch, inputs) WHERE batch ->> 'is_unchanged' IS NOT NULL;
        IF batch ->> 'lock' IS NOT NULL THEN
            inputs['checksum'] := to_jsonb(
                retention._execute(NULL::numeric, batch -> 'context', batch ->> 'lock', inputs, held));
        END IF;
        FOR change IN
            SELECT * FROM retention._execute(change, batch -> 'context', batch ->> 'tally', inputs, held)
        LOOP
            pending := pending || change;
            returned := returned + coalesce(cardinality(change.counts), 0);
        END LOOP;
        subjects := subjects + returned;
        CONTINUE WHEN subjects < most_subjects;
        pending := retention._merge_changes(pending);
        subjects := (SELECT sum(cardinality(c.counts)) FROM unnest(pending) AS c);
        CONTINUE WHEN subjects < most_subjects / 2;
        -- Memory stays flat however many subjects there are.
        entries := entries || retention._write_audit(run, policy.name, cutoff, pending,
            array_fill(partition_name, ARRAY[cardinality(pending)]), moment);
        pending := '{}';
        subjects := 0;
    END LOOP;
    -- A swap that removes no row only returns free space.
    IF cardinality(pending) = 0 AND (entries <> '[]' OR batch ->> 'action' <> 'drop_partition') THEN
        RETURN entries;
    END IF;
    pending := retention._changes_of_drop(policy, pending);
    RETURN entries || retention._write_audit(run, policy.name, cutoff, pending,
        array_fill(partition_name, ARRAY[cardinality(pending)]), moment);
EXCEPTION WHEN lock_not_available THEN
    -- A related table is in use, which batches of deletes can work around.
    RAISE SQLSTATE '@gave_way@';
END
$$;

-- As _audit_partition, for several small ones that one statement counts.
CREATE OR REPLACE FUNCTION retention._audit_together(
    run retention._run, policy retention._policy, partitions oid[], names text[], batch jsonb, moment timestamptz
)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    counted retention._change[];
    n integer := 0;
    changes retention._change[];
    names_of_changes text[];
BEGIN
    -- They were measured before they were locked, and this count cannot give way.
    PERFORM retention._abort_batch('@raced@') FROM unnest(retention._partition_tree(VARIADIC partitions)) AS t (relation)
    HAVING sum(pg_relation_size(t.relation)) > retention._blocks_per_tally() * current_setting('block_size')::integer;
    FOR counted IN
        SELECT * FROM retention._execute(counted, batch -> 'context', batch ->> 'tally', NULL,
            retention._held_ids_of(run, batch -> 'held'))
    LOOP
        n := n + 1;
        counted := retention._changes_of_drop(policy, counted);
        changes := changes || counted;
        names_of_changes := names_of_changes || array_fill(names[n], ARRAY[cardinality(counted)]);
    END LOOP;
    RETURN retention._write_audit(
        run, policy.name, retention._cutoff(policy.name, run.terms), changes, names_of_changes, moment);
END
$$;
