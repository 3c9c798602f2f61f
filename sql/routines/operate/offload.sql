-- What "pg-retention offload" calls. For each file it has rows listed, writes and checks the file under a hidden
-- name, has the rows removed, and only then publishes it. All calls of one command are one run.

CREATE OR REPLACE FUNCTION retention._offload_run(wanted_call uuid)
RETURNS retention._run
LANGUAGE sql STABLE
AS $$
    SELECT * FROM retention._run AS r
    WHERE r.call_id = wanted_call AND r.started_by = 'offload' AND r.db_user = session_user
$$;

-- Begins the run, or opens it again with a stage for the file that has been `written`.
CREATE OR REPLACE FUNCTION retention._begin_offload(
    call_id uuid, actor text, policy_ref text, max_duration text, written jsonb
)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    own_run constant bigint := (retention._offload_run(call_id)).run_id;
BEGIN
    IF written IS NULL THEN
        RETURN retention._begin_run('offload', '{}', NULL, NULL, NULL, actor, policy_ref, NULL, max_duration, call_id);
    END IF;
    UPDATE retention._run AS r
    SET finished_at = NULL, outcome = NULL, stop_reason = NULL, pid = pg_backend_pid(),
        statement_start = (SELECT a.query_start FROM pg_stat_get_activity(pg_backend_pid()) AS a)
    WHERE r.run_id = own_run;
    INSERT INTO retention._stage AS s (run_id, policy, position, follows, rule)
    SELECT own_run, 'offload ' || f.archive, 1 + (SELECT count(*) FROM retention._stage AS x WHERE x.run_id = own_run),
        '{}', jsonb_build_object('type', 'offload', 'arguments', written)
    FROM retention._offload_file AS f WHERE f.file_id = (written ->> 'file_id')::uuid AND f.run_id = own_run
    ON CONFLICT (run_id, policy) DO UPDATE
    SET rule = excluded.rule, outcome = NULL, problem = NULL, progress = '{}', stepped_at = NULL;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the file is not one of this offload', HINT = 'Offload again.';
    END IF;
    RETURN own_run;
END
$$;

CREATE OR REPLACE PROCEDURE retention._offload(
    call_id uuid, actor text DEFAULT null, policy_ref text DEFAULT null, max_duration text DEFAULT null,
    written jsonb DEFAULT null
)
LANGUAGE plpgsql
AS $$
DECLARE
    own_run bigint;
BEGIN
    CALL retention._assert_can_commit();
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    own_run := retention._begin_offload(call_id, actor, policy_ref, max_duration, written);
    CALL retention._work(own_run);
END
$$;

-- The archives of an offload in order, each with the tables that have its rows.
CREATE OR REPLACE FUNCTION retention._offload_tables(policies text[], older_than text)
RETURNS TABLE (archive text, rels oid[], paused text)
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT a.archive::text, retention._family(a.archive), a.paused
    FROM retention._archives_to_offload(policies, older_than, now()) AS a
$$;

-- The places of the next rows after one, up to a number and a size. It reads a few blocks at a time, since only
-- a sort would give a whole table in order.
CREATE OR REPLACE FUNCTION retention._next_places(
    author name, rel regclass, after tid, since timestamptz, until timestamptz, most_rows integer
)
RETURNS tid[]
LANGUAGE plpgsql
SET work_mem = '32MB'
SET enable_seqscan = off
AS $$
DECLARE
    blocks_at_once constant integer := least(512, 8 + most_rows / 100);
    blocks constant bigint := pg_relation_size(rel) / current_setting('block_size')::integer;
    -- This asks for the stored size, and so fetches no toasted value.
    size constant text := (
        SELECT string_agg(format(' + coalesce(pg_column_size(t.%I), 0)', a.attname), '') FROM pg_attribute AS a
        WHERE a.attrelid = rel AND a.attlen = -1 AND NOT a.attisdropped);
    room numeric := 256e6;
    block bigint := (after::text::point)[0];
    part retention._sized_rows;
    tids tid[] := '{}';
BEGIN
    WHILE block < blocks AND cardinality(tids) < most_rows AND room > 0 LOOP
        block := block + blocks_at_once;
        SELECT * INTO part
        FROM retention._query(part, jsonb_build_object('role', author, 'search_path', 'pg_catalog, pg_temp'), format($query$
            SELECT array_agg(t.ctid ORDER BY t.ctid), sum(t.size)::numeric FROM (
                SELECT t.*, sum(t.size) OVER (ORDER BY t.ctid ROWS UNBOUNDED PRECEDING) - t.size AS before FROM (
                    SELECT t.ctid, 0::bigint%s AS size FROM ONLY %s AS t
                    WHERE t.ctid > %L AND t.ctid < '(%s,0)' AND (t.retention_archived_at <@ %L::tstzrange) IS TRUE
                    ORDER BY t.ctid LIMIT %s) AS t) AS t
            WHERE t.before < %s
        $query$, size, rel, after, block, tstzrange(least(since, until), until), most_rows - cardinality(tids), room));
        tids := tids || part.tids;
        room := room - coalesce(part.bytes, 0);
        after := format('(%s,0)', block);
    END LOOP;
    RETURN tids;
END
$$;

-- The owners of each row are looked up by their key. An archive that never expires has no index for that yet.
CREATE OR REPLACE FUNCTION retention._index_archived_owners(archive oid)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    around constant oid[] := retention._tables_around(archive);
    needed record;
BEGIN
    FOR needed IN
        SELECT DISTINCT c.oid::regclass AS rel, pg_get_userbyid(c.relowner) AS owner, a.attname
        FROM retention._archive_tables() AS parent
        JOIN pg_constraint AS k ON k.contype = 'f' AND retention._root(k.confrelid) = parent.source
        JOIN retention._archive_tables() AS child ON child.source = retention._root(k.conrelid)
        JOIN pg_class AS c ON c.oid = ANY (retention._family(parent.archive))
        JOIN pg_attribute AS a ON a.attrelid = c.oid
            AND a.attname::text = (retention._column_names(k.confrelid, k.confkey))[cardinality(k.confkey)]
        WHERE parent.action = 'delete' AND ARRAY[parent.archive, child.archive] <@ around
            AND NOT EXISTS (SELECT FROM pg_index AS i WHERE i.indrelid = c.oid AND i.indkey[0] = a.attnum)
    LOOP
        PERFORM retention._archive_command(needed.owner, format('CREATE INDEX ON %s (%I)', needed.rel, needed.attname));
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._assert_may_offload(caller name, archive regclass)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT (has_table_privilege(caller, archive, 'SELECT') AND has_table_privilege(caller, archive, 'DELETE')) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" may not offload %s', caller, archive),
            HINT = 'That takes SELECT and DELETE on it. An operator who has them on its source gets them here too.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._has_ownerless(given jsonb, rel oid, tids tid[])
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    query constant jsonb := nullif(retention._ask('offload.ownerless', given), 'null');
BEGIN
    IF query IS NULL THEN
        RETURN false;
    END IF;
    RETURN retention._query(NULL::boolean, query -> 'context', query ->> 'statement', NULL, NULL,
        array_fill(rel, ARRAY[cardinality(tids)]), tids);
END
$$;

-- Lists the rows for the next file of one table of an archive, and returns what the command needs to write it.
-- `after` is where the next one begins, or NULL at the table's end. There is no file if none of the rows may leave.
CREATE OR REPLACE FUNCTION retention._list_offload(
    caller retention._caller, call_id uuid, destination text, archive text, rel oid, after tid, older_than text,
    most_rows integer
)
RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET work_mem = '32MB'
SET jit = off
AS $$
DECLARE
    run constant retention._run := retention._offload_run(call_id);
    rule constant retention._policy := retention._offload_rule(archive::regclass);
    params constant jsonb := retention._with_open_requests(run.terms);
    places tid[];
    given jsonb;
    query jsonb;
    listed retention._listed_rows;
    new_id uuid;
BEGIN
    IF run.run_id IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the offload has not begun', HINT = 'Offload again.';
    END IF;
    PERFORM retention._bound_lock_waits();
    -- This also drops a former partition that has been emptied.
    PERFORM retention._prepare_archive(rule);
    PERFORM retention._assert_may_offload(caller, rule.target_oid);
    -- No place means another row while we have this lock.
    PERFORM retention._archive_command(rule.author, format('LOCK TABLE %s IN ACCESS SHARE MODE', rule.target));
    SELECT retention._next_places(rule.author, rel, after, a.since, a.until, most_rows) INTO places
    FROM retention._archives_to_offload(NULL, older_than, (params ->> 'as_of')::timestamptz) AS a
    WHERE a.archive = rule.target_oid AND rel = ANY (retention._family(a.archive));
    IF coalesce(places, '{}') = '{}' THEN
        RETURN '{"after": null, "protected": 0}';
    END IF;
    PERFORM retention._index_archived_owners(rule.target_oid);
    given := jsonb_build_object(
        'given', retention._offload_facts(retention._facts(rule, params), params), 'relation', rel::bigint);
    query := retention._ask('offload.listing', given);
    SELECT * INTO listed FROM retention._query(listed, query -> 'context', query ->> 'statement', NULL,
        retention._held_ids(query -> 'held', params), array_fill(rel, ARRAY[cardinality(places)]), places);
    INSERT INTO retention._offload_file (
        origin, run_id, destination, archive, source, policy, row_count, archived_by, has_ownerless, expires_at)
    SELECT retention._database_identity(), run.run_id, destination, rule.target, (t.stored).source, t.policy,
        cardinality(listed.tids), listed.archived_by, retention._has_ownerless(given, rel, listed.tids),
        listed.last_archived_at + (t.stored).keep::interval
    FROM retention._archive_tables() AS t WHERE t.archive = rule.target_oid AND listed.tids IS NOT NULL
    RETURNING file_id INTO new_id;
    INSERT INTO retention._offload_rows
    SELECT new_id, rule.target_oid, rel, retention._offload_shape(rule.target_oid, rel), listed.tids, listed.checksum
    WHERE new_id IS NOT NULL;
    RETURN jsonb_build_object(
        'after', places[cardinality(places)], 'protected', listed.protected, 'file_id', new_id,
        'rows', cardinality(listed.tids), 'tids', listed.tids::text,
        'columns', retention._offload_shape(rule.target_oid, rel) -> 'columns',
        -- A right on an archive covers its former partitions, but reading through it visits them all.
        'read_from', CASE WHEN has_table_privilege(caller, rel, 'SELECT') THEN 'ONLY ' || rel::regclass ELSE rule.target END);
END
$$;

-- The seconds that the command waits after so many setbacks in a row, as a purge would. NULL if it is time to defer.
CREATE OR REPLACE FUNCTION retention._offload_back_off(attempts integer)
RETURNS double precision
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT retention._ask('purge.back_off', jsonb_build_object('attempts', attempts))::double precision
$$;

-- Makes sure that the rows of these files can no longer leave, unless they have. A file that is `void` may then be
-- discarded, and one that is `moved` must be published. With a destination, all its unfinished files are meant too.
CREATE OR REPLACE FUNCTION retention._settle_offload(file_ids uuid[], destination text DEFAULT null)
RETURNS TABLE (file_id uuid, state text, path text, row_count bigint, bytes bigint, sha256 text)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    here constant text := retention._database_identity();
BEGIN
    -- This waits for a removal that a killed command has left running.
    WITH voided AS (
        UPDATE retention._offload_file AS f SET state = 'void'
        WHERE f.state = 'writing' AND f.origin = here
            AND (f.file_id = ANY (file_ids) OR f.destination = _settle_offload.destination)
        RETURNING f.file_id
    )
    DELETE FROM retention._offload_rows AS r USING voided AS v WHERE r.file_id = v.file_id;
    RETURN QUERY
    SELECT f.file_id, f.state, f.path, f.row_count, f.bytes, f.sha256 FROM retention._offload_file AS f
    WHERE (f.file_id = ANY (file_ids) AND (f.origin = here OR f.state IN ('moved', 'published')))
        OR (f.state = 'moved' AND f.destination = _settle_offload.destination);
END
$$;

CREATE OR REPLACE FUNCTION retention._note_published(file_id uuid, destination text)
RETURNS void
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    UPDATE retention._offload_file AS f SET state = 'published', destination = _note_published.destination
    WHERE f.file_id = _note_published.file_id AND f.state = 'moved'
$$;
