-- Judging and counting a locked partition in ranges of blocks. It fails as "pinned" if the partition is not
-- free, and as "gave_way" if the application waits for it.

-- Counted in well under lock_timeout, so that whoever waits is noticed in time.
CREATE OR REPLACE FUNCTION retention._blocks_per_tally()
RETURNS bigint
LANGUAGE sql IMMUTABLE
AS $$ SELECT 1024::bigint $$;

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
            FROM unnest(alike.numbers) AS n, unnest(
                (changes[n]).uuid_ids, (changes[n]).bigint_ids, (changes[n]).text_ids, (changes[n]).counts
            ) AS p (uuid_id, bigint_id, text_id, row_count)
            GROUP BY 1, 2, 3) AS s;
        result := result || merged;
    END LOOP;
    RETURN result;
END
$$;

-- Writes the audit of a locked partition and returns the entries for the log, or fails if it is not free.
CREATE OR REPLACE FUNCTION retention._audit_partition(
    run retention._run, policy retention._policy, partition_name text, batch jsonb, blocks bigint[], moment timestamptz
)
RETURNS jsonb
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    span constant bigint := greatest(retention._blocks_per_tally() / greatest(cardinality(blocks), 1), 1);
    last_block constant bigint := coalesce((SELECT max(b) FROM unnest(blocks) AS b), 0);
    most_subjects constant integer := 200000;
    held constant retention._ids[] := retention._held_ids_of(run, batch -> 'held');
    cutoff constant timestamptz := retention._cutoff(policy.name, run.terms);
    first_block bigint := 0;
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
            PERFORM retention._give_way(
                to_holds => clock_timestamp() - moment > retention._setting('batch_target')::interval);
        END IF;
        inputs := jsonb_build_object(
            'from', format('(%s,0)', first_block), 'to', format('(%s,0)', first_block + span));
        first_block := first_block + span;
        IF batch ->> 'lock' IS NOT NULL THEN
            inputs['checksum'] := to_jsonb(
                retention._execute(NULL::numeric, batch -> 'context', batch ->> 'lock', inputs, held));
        END IF;
        FOR change IN
            SELECT * FROM retention._execute(change, batch -> 'context', batch ->> 'tally', inputs, held)
        LOOP
            pending := pending || change;
            subjects := subjects + coalesce(cardinality(change.counts), 0);
        END LOOP;
        CONTINUE WHEN subjects < most_subjects;
        pending := retention._merge_changes(pending);
        subjects := (SELECT sum(cardinality(c.counts)) FROM unnest(pending) AS c);
        CONTINUE WHEN subjects < most_subjects / 2;
        -- Memory stays flat however many subjects there are.
        entries := entries || retention._write_audit(run, policy.name, cutoff, pending, partition_name, moment);
        pending := '{}';
        subjects := 0;
    END LOOP;
    IF cardinality(pending) = 0 AND entries <> '[]' THEN
        RETURN entries;
    ELSIF cardinality(pending) = 0 THEN
        pending := ARRAY[ROW(policy.target, 'drop_partition', 0, NULL, NULL, NULL, NULL, NULL)::retention._change];
    END IF;
    RETURN entries || retention._write_audit(run, policy.name, cutoff, retention._merge_changes(pending),
        partition_name, moment);
EXCEPTION WHEN lock_not_available THEN
    -- A related table is in use, which batches of deletes can work around.
    RAISE SQLSTATE '@gave_way@';
END
$$;
