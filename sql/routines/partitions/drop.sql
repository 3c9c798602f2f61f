-- Dropping one partition. The caller has passed the hold gate, and rolls back on any error.
--
-- The rows are judged and counted under a lock on the old partition alone. The parent is locked
-- last and briefly, so writers of other partitions never wait for a count.

-- Why a partition must stay even when it is empty; NULL if it need not.
CREATE OR REPLACE FUNCTION retention._partition_dependant(partition oid)
RETURNS text
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    tree constant oid[] := retention._partition_tree(partition);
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
        WHERE i.inhrelid = partition AND i.inhparent = to_regclass(policy.target)::oid AND i.xmin = attachment);
END
$$;

CREATE OR REPLACE FUNCTION retention._partition_blocks(partition oid)
RETURNS bigint[]
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN ARRAY(
        SELECT bytes / current_setting('block_size')::integer
        FROM unnest(retention._partition_tree(partition)) AS t (relation), pg_relation_size(t.relation) AS bytes
        WHERE bytes > 0);
END
$$;

-- Takes the parent, or only makes sure that it could: a long count is wasted on a parent that is not to be had.
CREATE OR REPLACE FUNCTION retention._lock_parent(policy retention._policy, only_probe boolean)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
BEGIN
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    PERFORM retention._command(retention._partition_context(policy),
        format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE', policy.target));
    IF only_probe THEN
        RAISE SQLSTATE 'RT000';
    END IF;
EXCEPTION WHEN SQLSTATE 'RT000' THEN
    RETURN;
END
$$;

-- Returns the rows dropped, or NULL if the partition has left the policy's table. `is_emptied` says
-- that it was just found empty.
CREATE OR REPLACE FUNCTION retention._drop_partition(
    run retention._run, policy retention._policy, partition oid, attachment xid, is_emptied boolean
)
RETURNS bigint
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    context constant jsonb := retention._partition_context(policy);
    partition_name constant text := retention._partition_name(partition);
    moment constant timestamptz := clock_timestamp();
    blocks bigint;
    parent_first boolean;
    facts jsonb;
    batch jsonb;
    entries jsonb;
    dropped bigint;
BEGIN
    PERFORM retention._bound_lock_waits();
    blocks := (SELECT coalesce(sum(b), 0) FROM unnest(retention._partition_blocks(partition)) AS b);
    -- With nothing to count the parent can come first, which also works under a stream of statements
    -- that cannot prune. This many empty blocks are read in about the time that a lock is waited for.
    parent_first := is_emptied AND blocks <= 16384;
    IF parent_first THEN
        PERFORM retention._lock_parent(policy, only_probe => false);
        PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    ELSIF blocks > 1024 THEN
        PERFORM retention._lock_parent(policy, only_probe => true);
    END IF;
    PERFORM retention._command(context, format('LOCK TABLE %s IN SHARE MODE', partition_name));
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    IF to_regclass(partition_name) <> partition OR NOT retention._is_attached(policy, partition, attachment) THEN
        RETURN NULL;
    END IF;
    facts := retention._facts(policy, run.terms, partition);
    batch := retention._ask('partitions.dropping.tally', jsonb_build_object('facts', facts));
    IF (batch -> 'is_held')::boolean OR retention._partition_dependant(partition) IS NOT NULL THEN
        PERFORM retention._abort_batch('RT009');
    ELSIF parent_first OR retention._has_delete_trigger(retention._partition_tree(partition)) THEN
        PERFORM retention._abort_batch('RT009') WHERE retention._has_rows(policy, partition);
    END IF;
    entries := retention._audit_partition(run, policy, partition_name, batch,
        CASE WHEN parent_first THEN '{}' ELSE retention._partition_blocks(partition) END, moment);
    dropped := (SELECT sum(e.affected) FROM jsonb_to_recordset(entries) AS e (affected bigint));
    -- Our lock holds the partition's own keys still, but not those between the tables around it.
    IF dropped > 0 AND (batch -> 'is_related')::boolean AND retention._facts(policy, run.terms, partition) <> facts THEN
        PERFORM retention._abort_batch('RT003');
    END IF;
    IF NOT parent_first THEN
        PERFORM retention._give_way(to_holds => false);
    END IF;
    -- DROP locks the parent before the partition. CASCADE would take a whole foreign key with it.
    PERFORM retention._command(context, concat(
        CASE WHEN (batch -> 'is_referenced')::boolean
            THEN format('ALTER TABLE %s DETACH PARTITION %s; ', policy.target, partition_name) END,
        'DROP TABLE ', partition_name));
    IF EXISTS (SELECT FROM pg_class WHERE oid = partition) THEN
        -- A schema was renamed under us, and the name meant another table.
        PERFORM retention._abort_batch('RT003');
    END IF;
    PERFORM retention._write_log(retention._log_path(moment), entries);
    RETURN dropped;
END
$$;

CREATE OR REPLACE FUNCTION retention._has_rows(policy retention._policy, partition oid)
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT retention._query(NULL::boolean, retention._partition_context(policy),
        format('SELECT EXISTS (SELECT FROM %s)', retention._partition_name(partition)))
$$;
