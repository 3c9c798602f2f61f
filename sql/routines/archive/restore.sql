-- Undoing a purge. Batches return in the opposite order to that in which they went, so parents come first.

-- The policies that have archived rows of the kind that is asked for, if the question is a sound one.
CREATE OR REPLACE FUNCTION retention._policies_to_restore(run_id bigint, kind text, id text, policy_name text)
RETURNS SETOF text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF (kind IS NULL) <> (id IS NULL) OR num_nonnulls(run_id, kind, policy_name) = 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'restore needs run_id, or kind and id, or policy',
            HINT = 'See retention.runs and retention.archives. Together they narrow one another.';
    ELSIF run_id NOT BETWEEN 1 AND coalesce(pg_sequence_last_value('retention._run_run_id_seq'), 0) THEN
        RAISE undefined_object USING MESSAGE = format('run %s does not exist', run_id), HINT = 'See retention.runs.';
    ELSIF policy_name <> ALL (ARRAY(SELECT t.policy FROM retention._archive_tables() AS t)) AND policy_name IS NOT NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('policy "%s" has no archive', policy_name), HINT = 'See retention.archives.';
    END IF;
    RETURN QUERY
    SELECT DISTINCT t.policy FROM retention._archive_tables() AS t
    WHERE t.policy = coalesce(policy_name, t.policy) AND t.source IS NOT NULL;
END
$$;

-- The archived rows that are meant, by the batch that took them.
CREATE OR REPLACE FUNCTION retention._select_archived(run_id bigint, kind text, id text, policy_name text)
RETURNS TABLE (policy text, batch timestamptz, rels oid[], tids tid[], is_taken_again boolean)
LANGUAGE plpgsql
AS $$
DECLARE
    known_kind constant text := CASE WHEN kind IS NOT NULL THEN retention._checked_subject(kind, id) END;
    query jsonb;
    listed retention._archived_batch;
BEGIN
    FOR policy IN SELECT retention._policies_to_restore(run_id, kind, id, policy_name) LOOP
        PERFORM retention._warn_of_offloaded(policy, run_id, known_kind, id);
        query := retention._ask('restore.selection', jsonb_build_object(
            'given', retention._restore_facts(policy), 'run_id', run_id, 'kind', known_kind));
        FOR listed IN SELECT * FROM retention._query(listed, query -> 'context', query ->> 'statement', NULL,
            retention._ids_for_slots(query -> 'held', jsonb_build_object(coalesce(known_kind, ''), ARRAY[id, btrim(id)])))
        LOOP
            SELECT listed.batch, listed.rels, listed.tids, false INTO batch, rels, tids, is_taken_again;
            IF query ->> 'taken_again' IS NOT NULL AND retention._paused_because(policy) IS NULL THEN
                is_taken_again := retention._query(
                    NULL::boolean, query -> 'context', query ->> 'taken_again', NULL, NULL, rels, tids);
            END IF;
            RETURN NEXT;
        END LOOP;
    END LOOP;
END
$$;

-- Makes a partition again, empty, if the archive has rows of the run that belong in it.
CREATE OR REPLACE FUNCTION retention._recreate_partition(former retention._archived_partition, run_id bigint)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    archive constant regclass := retention._archive_of(former.policy, to_regclass(former.parent));
    author constant name := (SELECT pg_get_userbyid(c.relowner) FROM pg_class AS c WHERE c.oid = archive);
    is_needed boolean;
BEGIN
    IF archive IS NULL THEN
        RETURN;
    END IF;
    is_needed := retention._query(is_needed, jsonb_build_object('role', author, 'search_path', 'pg_catalog, pg_temp'),
        format('SELECT EXISTS (SELECT FROM %s WHERE %s%s)',
            archive, former.condition, ' AND retention_run_id = ' || run_id));
    IF NOT is_needed THEN
        RETURN;
    END IF;
    PERFORM retention._archive_command(author, format(
        'CREATE TABLE %1$s PARTITION OF %2$s %3$s; ALTER TABLE %1$s OWNER TO %4$s', former.name, former.parent,
        former.bounds, (SELECT c.relowner::regrole FROM pg_class AS c WHERE c.oid = to_regclass(former.parent))));
    -- Default privileges would open the partition to roles that may not read its table.
    PERFORM retention._archive_command(author, s.command)
    FROM retention._stripping(to_regclass(former.name)) AS s (command) WHERE starts_with(s.command, 'REVOKE');
    PERFORM retention._guard_new_partitions(to_regclass(former.name));
    DELETE FROM retention._archived_partition AS p WHERE p.name = former.name;
-- Another partition has its name, its range or some of its rows, or its key was renamed. The rows go where they fit.
EXCEPTION WHEN duplicate_table OR invalid_object_definition OR check_violation OR undefined_column THEN
    RETURN;
END
$$;

-- Gives a run its one stage, and lists the batches for it.
CREATE OR REPLACE FUNCTION retention._queue_restore(own_run bigint, run_id bigint, kind text, id text, policy_name text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    listed record;
    retaking text[] := '{}';
BEGIN
    PERFORM retention._keep_in_step(t.stored, is_inline => false) FROM retention._archive_tables() AS t
    WHERE t.policy IN (SELECT retention._policies_to_restore(run_id, kind, id, policy_name));
    PERFORM retention._prepare_restore_on_shards(own_run,
        ARRAY(SELECT retention._policies_to_restore(run_id, kind, id, policy_name)));
    DELETE FROM retention._restore_queue AS q
    WHERE NOT EXISTS (SELECT FROM retention._run AS r WHERE r.run_id = q.run_id AND retention._is_alive(r));
    FOR listed IN
        SELECT s.*, row_number() OVER (ORDER BY s.batch DESC) AS place
        FROM retention._select_archived(run_id, kind, id, policy_name) AS s
    LOOP
        IF listed.is_taken_again AND listed.policy <> ALL (retaking) THEN
            retaking := retaking || listed.policy;
        END IF;
        INSERT INTO retention._restore_queue
        VALUES (own_run, listed.place, listed.policy, listed.batch, listed.rels, listed.tids);
    END LOOP;
    IF NOT FOUND THEN
        RAISE NOTICE 'no archived row matches, so there is nothing to restore';
    ELSIF retaking <> '{}' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format(CASE cardinality(retaking) WHEN 1 THEN 'policy "%s" is' ELSE 'policies "%s" are' END
                || ' not paused, and would take these rows again', array_to_string(retaking, '", "')),
            HINT = format('Call retention.pause(''REASON'', ARRAY[%s]), or mend the period first.',
                (SELECT string_agg(quote_literal(r.name), ', ') FROM unnest(retaking) AS r (name)));
    END IF;
    INSERT INTO retention._stage (run_id, policy, position, follows, rule)
    VALUES (own_run, 'restore from archives', 1, '{}', '{"type": "restore", "name": "restore from archives"}');
    PERFORM retention._recreate_partition(p, run_id) FROM retention._archived_partition AS p
    WHERE p.policy IN (SELECT retention._policies_to_restore(run_id, kind, id, policy_name));
END
$$;

-- Foresees conflicts with keys and newer values, but not what a check or a trigger rejects.
CREATE OR REPLACE FUNCTION retention._dry_restore(run_id bigint, kind text, id text, policy_name text)
RETURNS retention._restored[]
LANGUAGE plpgsql
AS $$
DECLARE
    rels oid[];
    tids tid[];
    policies text[];
    retaking text[];
    policy text;
    sorting record;
    sorted record;
    outcome retention._sorted_rows[] := '{}';
BEGIN
    PERFORM retention._bound_lock_waits();
    WITH selected AS (SELECT * FROM retention._select_archived(run_id, kind, id, policy_name))
    SELECT array_agg(r.rel), array_agg(r.tid), ARRAY(SELECT x.policy FROM selected AS x GROUP BY 1 ORDER BY max(x.batch) DESC),
        ARRAY(SELECT DISTINCT x.policy FROM selected AS x WHERE x.is_taken_again)
    INTO rels, tids, policies, retaking FROM selected AS s, unnest(s.rels, s.tids) AS r (rel, tid);
    FOREACH policy IN ARRAY retaking LOOP
        RAISE NOTICE 'policy "%" would take these rows again, so pause it before you restore them', policy;
    END LOOP;
    FOREACH policy IN ARRAY policies LOOP
        IF retention._sharded_archive(policy) IS NULL THEN
            sorting := retention._sorting(retention._restore_facts(policy), retention._erased_ids(), NULL, rels, tids);
            sorted := retention._sort_out(sorting.query, sorting.erased, rels, tids);
        ELSE
            sorted := retention._sort_out_on_shards(retention._restore_facts(policy), rels, tids);
        END IF;
        outcome := outcome || sorted.staying;
        rels := sorted.rels;
        tids := sorted.tids;
    END LOOP;
    RETURN retention._as_restored(outcome || ARRAY(
        SELECT ROW(r.rel, NULL, array_agg(r.tid))::retention._sorted_rows
        FROM unnest(rels, tids) AS r (rel, tid) GROUP BY r.rel));
END
$$;

CREATE OR REPLACE FUNCTION retention.plan_restore(
    run_id bigint DEFAULT null, kind text DEFAULT null, id text DEFAULT null, policy text DEFAULT null
)
RETURNS TABLE (target text, affected bigint, stays_because text)
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
AS $$
    SELECT o.target, sum(o.affected)::bigint, o.reason FROM unnest(retention._dry_restore(run_id, kind, id, policy)) AS o
    GROUP BY 1, 3 ORDER BY 3 NULLS FIRST, 1
$$;
COMMENT ON FUNCTION retention.plan_restore IS
'What a restore would put back, and what it would have to leave in the archive. It changes nothing.';
