-- Holds bind the triggers that a batch fires, and the functions that its expressions call.
--
-- The transaction's statistics show in which tables more rows changed than the batch itself accounts for. The
-- surplus is audited. If rows of such a table can be covered, the batch is done again with that table watched:
-- a cursor keeps the table in view as it was, and shows afterwards which rows have gone.

-- The table at the top of the partitions or the inheritance that a table belongs to.
CREATE OR REPLACE FUNCTION retention._topmost(rel oid)
RETURNS oid
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    parent constant oid := (SELECT i.inhparent FROM pg_inherits AS i WHERE i.inhrelid = rel AND i.inhseqno = 1);
BEGIN
    RETURN CASE WHEN parent IS NULL THEN rel ELSE retention._topmost(parent) END;
END
$$;

-- The tables whose deletes and updates differ from the batch's own `changes`. `ended` is how many more row
-- versions were deleted than inserted.
CREATE OR REPLACE FUNCTION retention._unexplained(
    writes retention._writes[], changes retention._change[], changed_tables jsonb
)
RETURNS TABLE (relation oid, is_emptied boolean, surplus bigint, ended bigint, has_new_versions boolean)
LANGUAGE sql
AS $$
    SELECT DISTINCT w.rel, true, NULL::bigint, NULL::bigint, NULL::boolean FROM unnest(writes) AS w WHERE w.filenode IS NULL
    UNION ALL
    SELECT t.top, false,
        greatest(sum(t.deleted + t.updated) - sum(t.own_deleted + t.own_updated + t.repeats), 0)::bigint,
        sum(t.deleted - t.inserted)::bigint, sum(t.inserted + t.updated) > 0
    FROM (
        SELECT retention._topmost(w.rel), w.inserted, w.updated, w.deleted, 0, 0, 0
        FROM unnest(writes) AS w WHERE w.filenode IS NOT NULL
        UNION ALL
        SELECT retention._topmost(to_regclass(c.target)), 0, 0, 0,
            c.affected * (c.action IN ('clear', 'set_null'))::integer,
            c.affected * (c.action IN ('delete', 'cascade'))::integer,
            CASE c.action WHEN 'set_null'
                THEN c.affected * ((changed_tables -> c.target ->> 'unsetting_keys')::integer - 1) ELSE 0 END
        FROM unnest(changes) AS c
    ) AS t (top, inserted, updated, deleted, own_updated, own_deleted, repeats)
    GROUP BY t.top HAVING sum(t.deleted) <> sum(t.own_deleted) OR sum(t.updated) <> sum(t.own_updated)
$$;

-- The planner's class Watch; NULL if no row of the table can be covered.
CREATE OR REPLACE FUNCTION retention._watch_statements(run retention._run, author name, relation oid)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    statements constant jsonb := retention._ask('purge.watch', retention._read_by(author, relation, run.terms));
BEGIN
    PERFORM retention._assert_no_lost_key(retention._tables_around(relation));
    -- A trigger that is a definer can reach tables that the policy's author cannot.
    IF statements IS NULL OR has_table_privilege(author, relation, 'SELECT') THEN
        RETURN statements;
    END IF;
    RETURN retention._ask('purge.watch', retention._read_by(retention._reader_of(relation), relation, run.terms));
END
$$;

CREATE OR REPLACE FUNCTION retention._open_watch(
    run retention._run, context jsonb, relation oid, is_emptied boolean, span jsonb
)
RETURNS retention._watch
LANGUAGE plpgsql
AS $$
DECLARE
    statements constant jsonb := retention._watch_statements(run, context ->> 'role', relation);
    reader constant jsonb := coalesce(statements -> 'context', context);
    held constant retention._ids[] := retention._held_ids_of(run, coalesce(statements -> 'held', '[]'));
    watch retention._watch := ROW(relation, is_emptied, relation::regclass::text, statements, NULL, NULL, false);
BEGIN
    IF is_emptied THEN
        -- An open cursor would make TRUNCATE fail. It takes every row, and a stronger lock than this one.
        PERFORM retention._command(reader,
            coalesce(statements ->> 'lock_tables', format('LOCK TABLE %s IN SHARE MODE', watch.name)));
        watch.row_count := retention._query(NULL::bigint, reader, format('SELECT count(*) FROM ONLY %s', watch.name));
        IF statements IS NOT NULL THEN
            watch.has_covered := retention._query(NULL::boolean, reader, statements ->> 'has_covered', NULL, held);
        END IF;
    ELSIF statements IS NOT NULL THEN
        watch.portal := 'pg_retention_' || replace(gen_random_uuid()::text, '-', '');
        PERFORM retention._execute(NULL::text, reader,
            format('DECLARE %I NO SCROLL CURSOR FOR %s', watch.portal, statements ->> 'before'), span, held,
            returns_rows => false);
    END IF;
    RETURN watch;
END
$$;

-- Takes the watch's next set of rows, and says who has ended those that `statement` no longer finds.
CREATE OR REPLACE FUNCTION retention._next_ended(
    watch retention._watch, statement text, span jsonb, OUT here bigint, OUT elsewhere bigint
)
LANGUAGE plpgsql
AS $$
DECLARE
    context constant jsonb := watch.statements -> 'context';
    before retention._marked;
    remaining retention._marked;
BEGIN
    SELECT * INTO STRICT before FROM retention._query(before, context, format('FETCH %I', watch.portal));
    IF before.tids IS NOT NULL THEN
        SELECT * INTO STRICT remaining
        FROM retention._execute(remaining, context, statement, NULL, NULL, before.rels, before.tids);
    END IF;
    SELECT * INTO here, elsewhere FROM retention._ended(before, remaining, span);
END
$$;

-- The cursor misses a row that another transaction has written since it opened, and that may be covered. So
-- every version that we have ended must be one that it shows, and no owner of those may have changed.
CREATE OR REPLACE FUNCTION retention._assert_all_seen(
    watch retention._watch, ended bigint, has_new_versions boolean, span jsonb
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    lock_owners text;
BEGIN
    IF has_new_versions THEN
        -- An update ends one version and adds one. Those of ours that remain ended an old one or were inserted.
        ended := ended + (
            SELECT coalesce(sum(m.versions), 0)
            FROM (
                SELECT x.mark::text::xid AS mark, count(*) AS versions
                FROM retention._query(NULL::retention._marked, watch.statements -> 'context',
                    watch.statements ->> 'written', span) AS w, unnest(w.marks) AS x (mark)
                GROUP BY x.mark::text OFFSET 0) AS m
            WHERE retention._is_open_xid(m.mark, span));
    END IF;
    IF (retention._next_ended(watch, watch.statements ->> 'remaining', span)).here <> ended THEN
        PERFORM retention._abort_batch('@raced@');
    END IF;
    FOR lock_owners IN SELECT jsonb_array_elements_text(watch.statements -> 'lock_owners') LOOP
        IF (retention._next_ended(watch, lock_owners, span)).elsewhere > 0 THEN
            PERFORM retention._abort_batch('@raced@');
        END IF;
    END LOOP;
END
$$;

-- Fails if a covered row of the watched table has gone. `is_alone` says that no other transaction has ended meanwhile.
CREATE OR REPLACE FUNCTION retention._check_watch(
    run retention._run, watch retention._watch, ended bigint, has_new_versions boolean, span jsonb, is_alone boolean
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    has_owners constant boolean := watch.statements -> 'lock_owners' <> '[]';
    tables constant oid[] := ARRAY(SELECT jsonb_array_elements_text(watch.statements -> 'tables')::oid);
BEGIN
    IF (retention._next_ended(watch, watch.statements ->> 'remaining', span)).here > 0 THEN
        PERFORM retention._abort_batch('@took_covered_row@');
    END IF;
    IF is_alone AND NOT (has_owners
        AND (retention._has_one_snapshot() OR retention._locked_by_others('{RowExclusiveLock}') && tables)) THEN
        RETURN;
    END IF;
    -- The proof reads the whole table. A trim is in the application's transaction, so it leaves that to a purge.
    IF run.run_id IS NULL AND (SELECT sum(pg_relation_size(t.oid)) FROM unnest(tables) AS t (oid)) > 8e6 THEN
        PERFORM retention._abort_batch('@raced@');
    END IF;
    PERFORM retention._assert_all_seen(watch, ended, has_new_versions, span);
END
$$;

-- One try with the tables in `watched`. If the answer has more of them, the caller must roll back and try again.
CREATE OR REPLACE FUNCTION retention._apply_once(run retention._run, batch retention._batch, watched jsonb)
RETURNS retention._applied
LANGUAGE plpgsql
AS $$
DECLARE
    span jsonb;
    began_under text;
    is_alone boolean;
    watches retention._watch[];
    watch retention._watch;
    before retention._writes[];
    applied retention._applied;
    moved record;
BEGIN
    IF watched <> '[]' THEN
        span := jsonb_build_object('first_xid', retention._fresh_xid(), 'multixacts', mxid_age('1'));
        began_under := pg_current_snapshot();
        watches := ARRAY(
            SELECT retention._open_watch(run, batch.context, w.relation, w.is_emptied, span)
            FROM jsonb_to_recordset(watched) AS w (relation oid, is_emptied boolean)
            WHERE EXISTS (SELECT FROM pg_class AS c WHERE c.oid = w.relation));
    END IF;
    before := retention._writes_so_far();
    applied := retention._apply(run, batch);
    applied.watched := watched;
    IF run.run_id IS NULL THEN
        PERFORM retention._fire_deferred_triggers(batch.context, before);
    END IF;
    IF watched <> '[]' THEN
        is_alone := pg_current_snapshot()::text = began_under;
        span['last_xid'] := to_jsonb(retention._fresh_xid());
    END IF;
    FOR moved IN SELECT * FROM retention._unexplained(
        ARRAY(SELECT w FROM retention._writes_since(before) AS w), applied.changes, batch.beside_user_code)
    LOOP
        SELECT * INTO watch FROM unnest(watches) AS w
        WHERE w.relation = moved.relation AND w.is_emptied = moved.is_emptied;
        IF NOT FOUND THEN
            IF moved.is_emptied
                OR retention._watch_statements(run, batch.context ->> 'role', moved.relation) IS NOT NULL THEN
                applied.watched := applied.watched
                    || jsonb_build_object('relation', moved.relation::bigint, 'is_emptied', moved.is_emptied);
            END IF;
        ELSIF watch.has_covered THEN
            PERFORM retention._abort_batch('@took_covered_row@');
        ELSIF watch.portal IS NOT NULL THEN
            PERFORM retention._check_watch(run, watch, moved.ended, moved.has_new_versions, span, is_alone);
        END IF;
        IF coalesce(moved.surplus, watch.row_count) > 0 THEN
            applied.changes := applied.changes || ROW(coalesce(watch.name, moved.relation::regclass::text), 'trigger',
                coalesce(moved.surplus, watch.row_count), NULL, NULL, NULL, NULL, NULL)::retention._change;
        END IF;
    END LOOP;
    FOREACH watch IN ARRAY coalesce(watches, '{}') LOOP
        CONTINUE WHEN watch.portal IS NULL;
        EXECUTE format('CLOSE %I', watch.portal);
    END LOOP;
    RETURN applied;
END
$$;

-- As _apply, with what triggers changed among the changes. `watched` are the tables that earlier batches found.
CREATE OR REPLACE FUNCTION retention._apply_watching(run retention._run, batch retention._batch, watched jsonb)
RETURNS retention._applied
LANGUAGE plpgsql
AS $$
DECLARE
    applied retention._applied;
BEGIN
    -- A guard's triggers change nothing.
    IF batch.beside_user_code IS NULL OR (NOT (batch.context -> 'may_write')::boolean AND NOT EXISTS (
        SELECT FROM pg_trigger AS g
        WHERE g.tgrelid = ANY (ARRAY(SELECT jsonb_path_query(batch.beside_user_code, '$.*.tables[*]')::bigint::oid))
            AND NOT g.tgisinternal AND g.tgenabled IN ('O', 'A')
            AND (SELECT f.pronamespace FROM pg_proc AS f WHERE f.oid = g.tgfoid) <> 'retention'::regnamespace)) THEN
        RETURN retention._apply(run, batch);
    END IF;
    LOOP
        applied := NULL;
        BEGIN
            applied := retention._apply_once(run, batch, watched);
            EXIT WHEN applied.watched = watched;
            RAISE SQLSTATE '@rolled_back@';
        EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
            IF applied.watched IS NULL THEN
                RAISE;
            END IF;
            watched := applied.watched;
        END;
    END LOOP;
    RETURN applied;
END
$$;
