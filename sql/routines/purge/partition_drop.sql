-- Dropping a partition, or a few small ones. The caller has passed the hold gate, and rolls back on any error.
--
-- The rows are judged and counted under a lock on the old partitions alone. The parent is locked
-- last and briefly, so writers of other partitions never wait for a count.

-- As _abort_batch. A query that calls a volatile function has no parallel workers, and stores its rows before it
-- counts them. The argument is any value of the row, and keeps PostgreSQL from calling this one while it plans.
CREATE OR REPLACE FUNCTION retention._abort_at_pinned_row(witness anyelement)
RETURNS boolean
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE
AS $$
BEGIN
    RAISE SQLSTATE '@pinned@' USING MESSAGE = format('a row must stay (%s)', witness);
END
$$;

-- Why one of these tables must stay even when it is empty; NULL if all can go together.
CREATE OR REPLACE FUNCTION retention._dependant_of(tree oid[])
RETURNS text
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    RETURN (
        SELECT pg_describe_object(d.classid, d.objid, 0) || ' depends on it'
        FROM pg_depend AS d
        WHERE d.deptype = 'n' AND d.refclassid = 'pg_class'::regclass AND d.refobjid = ANY (tree)
            -- Its own parts go with it, and DETACH removes its share of a key that refers to the parent.
            AND NOT EXISTS (
                SELECT FROM pg_depend AS own
                WHERE own.classid = d.classid AND own.objid = d.objid AND own.deptype <> 'n'
                    AND (own.refclassid = 'pg_constraint'::regclass OR own.refobjid = ANY (tree))
                OFFSET 0)
        UNION ALL
        SELECT format('policy "%s" names it', p.name) FROM retention._policy AS p WHERE p.target_oid = ANY (tree)
        UNION ALL
        SELECT 'a link names it' FROM retention._link AS l WHERE ARRAY[l.parent_oid, l.child_oid] && tree
        LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION retention._partition_dependant(partition oid)
RETURNS text
LANGUAGE sql STABLE
AS $$ SELECT retention._dependant_of(retention._partition_tree(partition)) $$;

-- `attachment` tells this attachment from a later one, which may have other bounds.
CREATE OR REPLACE FUNCTION retention._is_attached(policy retention._policy, partition oid, attachment xid)
RETURNS boolean
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_inherits AS i
        WHERE i.inhrelid = partition AND i.xmin = attachment
            AND to_regclass(policy.target)::oid IN (i.inhparent, retention._parent_of(i.inhparent)));
END
$$;

-- Takes the parent, or only makes sure that it could: a long count is wasted on a parent that is not to be had.
CREATE OR REPLACE FUNCTION retention._lock_parent(policy retention._policy, partition oid, only_probe boolean)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
BEGIN
    IF retention._is_chunk(partition) THEN
        RETURN; -- Dropping a chunk does not lock its hypertable.
    END IF;
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    PERFORM retention._command(retention._partition_context(policy),
        format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE',
            retention._partition_name(retention._parent_of(partition))));
    IF only_probe THEN
        RAISE SQLSTATE '@rolled_back@';
    END IF;
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN;
END
$$;

-- Locks the partitions of these tasks against writers, and returns their names. `parent_first` is for
-- one that was just found empty.
CREATE OR REPLACE FUNCTION retention._lock_partitions(policy retention._policy, tasks jsonb, parent_first boolean)
RETURNS text[]
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    names constant text[] := ARRAY(
        SELECT retention._partition_name(t.oid) FROM jsonb_to_recordset(tasks) AS t (oid oid));
BEGIN
    IF parent_first THEN
        PERFORM retention._lock_parent(policy, (tasks -> 0 ->> 'oid')::oid, only_probe => false);
    END IF;
    -- Whoever wants a table that we have locked already waits as long as we do.
    PERFORM retention._bound_lock_waits(
        CASE WHEN parent_first OR cardinality(names) > 1 THEN retention._partition_lock_wait() END);
    PERFORM retention._command(retention._partition_context(policy),
        format('LOCK TABLE %s IN SHARE MODE', array_to_string(names, ', ')));
    PERFORM retention._abort_batch('@raced@')
    FROM ROWS FROM (jsonb_to_recordset(tasks) AS (oid oid, attachment xid), unnest(names)) AS t (oid, attachment, name)
    WHERE to_regclass(t.name) IS DISTINCT FROM t.oid OR NOT retention._is_attached(policy, t.oid, t.attachment);
    RETURN names;
END
$$;

-- Fails if a partition must stay for any reason but its rows. `must_be_empty` is for rows that will not be counted.
CREATE OR REPLACE FUNCTION retention._assert_droppable(
    policy retention._policy, partitions oid[], batches jsonb, must_be_empty boolean
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    tree constant oid[] := retention._partition_tree(VARIADIC partitions);
    partition oid;
BEGIN
    IF batches @? '$[*] ? (@.is_referenced == true)' AND retention._is_chunk(partitions[1]) THEN
        FOREACH partition IN ARRAY partitions LOOP
            PERFORM retention._lock_against_new_children(policy, partition);
        END LOOP;
    END IF;
    IF batches @? '$[*] ? (@.is_held == true)' OR retention._dependant_of(tree) IS NOT NULL THEN
        PERFORM retention._abort_batch('@pinned@');
    ELSIF must_be_empty OR retention._has_delete_trigger(tree) OR retention._has_archive(policy) THEN
        PERFORM retention._abort_batch('@pinned@') FROM unnest(partitions) AS p (oid)
        WHERE CASE WHEN must_be_empty OR retention._has_delete_trigger(retention._partition_tree(p.oid))
            OR retention._must_be_copied(policy, p.oid) THEN retention._has_rows(policy, p.oid) END;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._rows_in(entries jsonb)
RETURNS bigint
LANGUAGE plpgsql IMMUTABLE
AS $$
BEGIN
    RETURN (SELECT sum((e.entry ->> 'affected')::bigint) FROM jsonb_array_elements(entries) AS e (entry));
END
$$;

-- The end of a drop or a swap, whose audit has these entries. Returns how many rows went.
CREATE OR REPLACE FUNCTION retention._finish_drop(context jsonb, entries jsonb, moment timestamptz)
RETURNS bigint
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._run_deferred(context);
    IF entries <> '[]' THEN
        PERFORM retention._write_log(retention._log_path(moment), entries);
    END IF;
    RETURN coalesce(retention._rows_in(entries), 0);
END
$$;

-- Locks the partitions of these tasks, and plans their count.
CREATE OR REPLACE FUNCTION retention._plan_drop(run retention._run, policy retention._policy, tasks jsonb)
RETURNS jsonb
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    partitions constant oid[] := ARRAY(SELECT t.oid FROM jsonb_to_recordset(tasks) AS t (oid oid));
    blocks constant bigint := tasks -> 0 -> 'blocks';
    -- With nothing to count the parent can come first, which also works under a stream of statements
    -- that cannot prune. This many empty blocks are read in about the time that a lock is waited for.
    parent_first constant boolean := tasks -> 0 ->> 'task' = 'drop_emptied' AND blocks <= 16384;
    names text[];
    facts jsonb;
BEGIN
    IF blocks > retention._blocks_per_tally() AND NOT parent_first THEN
        PERFORM retention._lock_parent(policy, partitions[1], only_probe => true);
    END IF;
    names := retention._lock_partitions(policy, tasks, parent_first);
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    facts := retention._facts(policy, run.terms, partitions[1], partitions[2:]);
    RETURN jsonb_build_object(
        'partitions', partitions, 'names', names, 'parent_first', parent_first, 'facts', facts,
        'batches', retention._ask('purge.tallies', jsonb_build_object(
            'facts', facts, 'partitions', partitions::bigint[], 'is_large', blocks > retention._blocks_per_tally())));
END
$$;

-- Drops all the partitions of a _plan_drop that began at `moment`, or fails. Returns how many rows they had.
CREATE OR REPLACE FUNCTION retention._drop_partitions(
    run retention._run, policy retention._policy, planned jsonb, moment timestamptz
)
RETURNS bigint
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    partitions constant oid[] := ARRAY(SELECT jsonb_array_elements_text(planned -> 'partitions')::oid);
    names constant text[] := ARRAY(SELECT jsonb_array_elements_text(planned -> 'names'));
    parent_first constant boolean := planned -> 'parent_first';
    facts constant jsonb := planned -> 'facts';
    batches constant jsonb := planned -> 'batches';
    entries jsonb := '[]'::jsonb;
    written retention._writes[];
BEGIN
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    IF (batches #> '{0,context,may_write}')::boolean AND NOT parent_first THEN
        written := retention._writes_so_far();
    END IF;
    PERFORM retention._assert_droppable(policy, partitions, batches, parent_first);
    IF (batches #> '{0,is_for_all}')::boolean THEN
        entries := retention._audit_together(run, policy, partitions, names, batches -> 0, moment);
    ELSE
        FOR n IN 1..cardinality(partitions) LOOP
            entries := entries || retention._audit_partition(run, policy, names[n], batches -> (n - 1),
                CASE WHEN parent_first THEN '{}' ELSE retention._partition_blocks(partitions[n]) END, moment);
        END LOOP;
    END IF;
    -- What a function in an expression writes is checked and audited only in a batch of deletes.
    IF written IS NOT NULL AND EXISTS (SELECT FROM retention._writes_since(written)) THEN
        PERFORM retention._abort_batch('@pinned@');
    END IF;
    -- Our lock holds the partitions' own keys still, but not those between the tables around them,
    -- nor the functions that the count has called.
    IF batches @? '$[*] ? (@.is_related == true || @.context.may_write == true)' AND retention._rows_in(entries) > 0
        AND retention._facts(policy, run.terms, partitions[1], partitions[2:]) <> facts THEN
        PERFORM retention._abort_batch('@raced@');
    END IF;
    IF NOT parent_first THEN
        PERFORM retention._give_way(to_holds => false);
    END IF;
    IF retention._is_chunk(partitions[1]) THEN
        PERFORM retention._drop_chunks(
            policy, partitions, retention._rows_in(entries), batches @? '$[*] ? (@.is_referenced == true)');
    ELSIF NOT retention._archive_partitions(run, policy, partitions) THEN
        -- DROP locks the parent before the partition. CASCADE would take a whole foreign key with it.
        PERFORM retention._command(retention._partition_context(policy), concat(
            (SELECT string_agg(format('ALTER TABLE %s DETACH PARTITION %s; ',
                retention._partition_name(retention._parent_of(partitions[1])), n.name), '')
             FROM unnest(names) AS n (name) WHERE batches @? '$[*] ? (@.is_referenced == true)'),
            'DROP TABLE ', array_to_string(names, ', ')));
        IF EXISTS (SELECT FROM pg_class WHERE oid = ANY (partitions)) THEN
            -- A schema was renamed under us, and a name meant another table.
            PERFORM retention._abort_batch('@raced@');
        END IF;
    END IF;
    RETURN retention._finish_drop(batches -> 0 -> 'context', entries, moment);
END
$$;

CREATE OR REPLACE FUNCTION retention._has_rows(policy retention._policy, partition oid)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN (SELECT retention._query(NULL::boolean, retention._partition_context(policy),
        format('SELECT EXISTS (SELECT FROM %s)', retention._partition_name(partition))));
END
$$;
