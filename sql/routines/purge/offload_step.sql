-- One transaction of an offload: the rows of one file leave their archive, all of them or none.

-- Removes the listed rows as a purge's batch would. If one has changed or must now stay, it raises `miscounted`.
CREATE OR REPLACE FUNCTION retention._remove_listed(run retention._run, listed retention._offload_rows)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    rule constant retention._policy := retention._offload_rule(listed.archive);
    facts jsonb;
    fingerprint numeric;
    planned jsonb;
    batch retention._batch;
    change retention._change;
    changes retention._change[] := '{}';
BEGIN
    PERFORM retention._prepare_archive(rule);
    PERFORM retention._archive_command(rule.author, format('LOCK TABLE %s IN ROW EXCLUSIVE MODE', rule.target));
    IF retention._offload_shape(listed.archive, listed.rel) <> listed.shape
        OR listed.rel <> ALL (retention._family(listed.archive)) THEN
        PERFORM retention._abort_batch('@miscounted@');
    END IF;
    -- A request does not close the gate. This puts it in order with the batch in the same way.
    LOCK TABLE retention._erasure IN SHARE MODE;
    run.terms := retention._with_open_requests(run.terms);
    DELETE FROM retention._gathered AS g WHERE g.run_id = run.run_id;
    SELECT f.facts, retention._fingerprint(f.facts) INTO facts, fingerprint
    FROM retention._facts(rule, run.terms) AS f (facts);
    planned := retention._ask('offload.removal', jsonb_build_object(
        'given', retention._offload_facts(facts, run.terms), 'relation', listed.rel::bigint));
    batch := jsonb_populate_record(batch, planned -> 'batch');
    batch.pick := concat(
        planned #>> '{pick_between,0}', quote_literal(listed.tids), planned #>> '{pick_between,1}', listed.checksum);
    FOREACH change IN ARRAY (retention._apply_watching(run, batch, '[]')).changes LOOP
        change.action := replace(change.action, 'delete', 'offload');
        changes := changes || change;
    END LOOP;
    IF cardinality(listed.tids) <> (
        SELECT coalesce(sum((changes[n]).affected), 0) FROM generate_subscripts(changes, 1) AS n
        WHERE (changes[n]).action = 'offload'
    ) THEN
        PERFORM retention._abort_batch('@miscounted@');
    END IF;
    PERFORM retention._record_batch(run, rule, NULL, facts, fingerprint, changes);
END
$$;

-- The caller has passed the hold gate. `written` has the file's id, path, bytes, sha256 and columns.
CREATE OR REPLACE FUNCTION retention._offload_step(run retention._run, written jsonb, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    file constant retention._offload_file := jsonb_populate_record(NULL::retention._offload_file, written);
    listed retention._offload_rows;
BEGIN
    turn.outcome := 'done';
    -- Whoever is about to discard the file has locked this, and has then made it void.
    PERFORM FROM retention._offload_file AS f
    WHERE f.file_id = file.file_id AND f.run_id = run.run_id AND f.state = 'writing' FOR UPDATE;
    DELETE FROM retention._offload_rows AS r WHERE r.file_id = file.file_id AND FOUND RETURNING * INTO listed;
    IF NOT FOUND THEN
        RETURN turn;
    ELSIF retention._offload_pause(listed.archive) IS NOT NULL THEN
        turn.outcome := 'paused';
        turn.problem := retention._offload_pause(listed.archive);
        RETURN turn;
    END IF;
    BEGIN
        PERFORM retention._remove_listed(run, listed);
    EXCEPTION WHEN SQLSTATE '@miscounted@' OR SQLSTATE '@raced@' OR SQLSTATE '@table_busy@' THEN
        RETURN turn;
    END;
    UPDATE retention._offload_file AS f
    SET state = 'moved', path = file.path, bytes = file.bytes, sha256 = file.sha256, columns = file.columns,
        (audit_id, moved_at) = (
            SELECT a.audit_id, a.purged_at FROM retention._audit AS a
            WHERE a.run_id = run.run_id AND a.action = 'offload' AND a.purged_at >= now() ORDER BY 2 DESC LIMIT 1)
    WHERE f.file_id = file.file_id;
    -- The file is published next. If a crash then brought its rows back, they would be offloaded twice.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'local', true);
    END IF;
    turn.affected := cardinality(listed.tids);
    RETURN turn;
END
$$;
