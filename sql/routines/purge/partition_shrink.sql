-- The second half of a shrink: a drop of the partition, with the copy of the rows that stay put in its place. The
-- caller has passed the hold gate, and rolls back on any error.

-- Returns how many rows went.
CREATE OR REPLACE FUNCTION retention._swap_in_copy(
    run retention._run, policy retention._policy, turn retention._turn, copy regclass
)
RETURNS bigint
LANGUAGE plpgsql
SET lock_timeout = 0
SET default_tablespace = ''
AS $$
DECLARE
    moment constant timestamptz := clock_timestamp();
    context constant jsonb := retention._copy_context(policy);
    original jsonb;
    facts jsonb;
    statements jsonb;
    entries jsonb;
BEGIN
    IF copy IS NULL THEN
        PERFORM retention._abort_batch('@pinned@');
    ELSIF NOT retention._is_built(copy) THEN
        RAISE SQLSTATE '72000'; -- snapshot_too_old
    END IF;
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    original := retention._original_of(copy, turn.partition, policy.author);
    facts := retention._facts(policy, run.terms, turn.partition);
    statements := retention._shrink_statements(facts, original, (SELECT relname FROM pg_class WHERE oid = copy));
    PERFORM retention._abort_batch('@pinned@') WHERE NOT (statements -> 'can_swap')::boolean;
    PERFORM retention._lock_parent(policy, turn.partition, only_probe => true);
    PERFORM retention._seal_copy(copy, false);

    PERFORM retention._lock_partitions(policy, turn.drops, parent_first => false);
    -- A vacuum may have cut off blocks whose rows were copied. The count checks those that are left.
    PERFORM retention._assert_unchanged(statements -> 'rest',
        jsonb_build_object('from', format('(%s,0)', retention._total_blocks(turn.partition)), 'to', '(4294967295,0)'));
    entries := retention._audit_partition(run, policy, retention._partition_name(turn.partition), statements -> 'rest',
        retention._partition_blocks(turn.partition), moment);
    PERFORM retention._abort_batch('@raced@') WHERE retention._facts(policy, run.terms, turn.partition) <> facts;
    PERFORM retention._execute(NULL::text, context, statements ->> 'dress', returns_rows => false);
    PERFORM retention._give_way(to_holds => false);

    PERFORM retention._lock_parent(policy, turn.partition, only_probe => false);
    PERFORM retention._command(context, format('LOCK TABLE %s', original #>> '{table,name}'));
    -- A new index, grant or publication needs no lock that we held before.
    PERFORM retention._abort_batch('@pinned@')
    WHERE retention._original(turn.partition, policy.author) <> original
        OR NOT retention._can_be_replaced(turn.partition);
    PERFORM retention._command(context, statements ->> 'swap');
    PERFORM retention._guard_new_partitions(copy);
    PERFORM retention._abort_batch('@raced@') FROM pg_class WHERE oid = turn.partition;
    PERFORM retention._forget_copy(copy);
    RETURN retention._finish_drop(statements -> 'context', entries, moment);
END
$$;
