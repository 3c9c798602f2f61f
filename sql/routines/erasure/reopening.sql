-- Rows can turn up after a request is done: from a queue, a cache or a late import.

-- The ids in a kind's tables that have one of these digests. That reads every table with such a subject.
CREATE OR REPLACE FUNCTION retention._ids_with_digests(subject_kind text, digests bytea[])
RETURNS TABLE (id_digest bytea, subject_id text)
LANGUAGE sql
SET work_mem = '32MB'
AS $$
    SELECT DISTINCT retention._id_digest(k.key, i.id), i.id
    FROM retention._erasure_key AS k,
        jsonb_array_elements(retention._ask('erasure.digest_queries', jsonb_build_object(
            'facts', retention._facts_of_kind(subject_kind, retention._run_parameters()), 'kind', subject_kind)))
            AS q (query),
        retention._query(NULL::text, q.query -> 'context', q.query ->> 'statement',
            jsonb_build_object('key', encode(k.key, 'hex')),
            ARRAY[(NULL, NULL, ARRAY(SELECT encode(unnest(digests), 'hex')))::retention._ids]) AS i (id)
    WHERE cardinality(digests) > 0
$$;

-- Those of the `given` ids that have rows which an erasure would change, or has no rule for.
-- Each is an object with place, subject_id and untrimmed_id. With `kept_too`, rows that a rule keeps count as well.
CREATE OR REPLACE FUNCTION retention._places_with_rows(subject_kind text, given jsonb, kept_too boolean)
RETURNS SETOF bigint
LANGUAGE sql
AS $$
    SELECT DISTINCT l.request_id
    FROM (SELECT retention._run_parameters() || jsonb_build_object('erasing', subject_kind, 'given_ids', given)
          WHERE given IS NOT NULL OFFSET 0) AS p (params),
        retention._remainders(ARRAY(
            SELECT jsonb_populate_record(r, CASE WHEN kept_too THEN jsonb '{"action": "none"}' ELSE '{}' END)
            FROM unnest(retention._routes(subject_kind, p.params)) AS r), p.params, with_causes => false) AS l
$$;

CREATE OR REPLACE FUNCTION retention.find_subjects(kind text, ids text[], digests text[] DEFAULT '{}')
RETURNS TABLE (given text, subject_id text)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    known_kind constant text := retention._known_kind(kind);
    key_id constant text := (SELECT left(encode(sha256(k.key), 'hex'), 8) FROM retention._erasure_key AS k);
    checked constant jsonb := (
        SELECT jsonb_agg(i) FROM retention._checked_ids(known_kind, ids) AS i WHERE cardinality(ids) > 0);
BEGIN
    IF EXISTS (SELECT FROM unnest(digests) AS d (text) WHERE (d.text ~ ('^' || key_id || ':[0-9a-f]{64}$')) IS NOT TRUE) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'a digest was not made with the key of this database',
            DETAIL = 'The key is made with the first erasure rule, and a backup from before then does not have it.',
            HINT = 'Give the ids themselves, from your own record of the requests.';
    END IF;
    RETURN QUERY
    SELECT ids[p.place], checked -> (p.place::integer - 1) ->> 'subject_id'
    FROM retention._places_with_rows(known_kind, checked, kept_too => true) AS p (place) ORDER BY p.place;
    RETURN QUERY
    SELECT key_id || ':' || encode(i.id_digest, 'hex'), i.subject_id FROM retention._ids_with_digests(
        known_kind, ARRAY(SELECT decode(split_part(unnest(digests), ':', 2), 'hex'))) AS i ORDER BY 1;
END
$$;
COMMENT ON FUNCTION retention.find_subjects IS
'Those of some ids, or of the digests in retention.erasures, that have rows in this database now.';

CREATE OR REPLACE FUNCTION retention._reopen_kind(subject_kind text, requests bigint[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    given jsonb;
    with_rows bigint[];
BEGIN
    WITH request AS (SELECT * FROM retention._erasure AS e WHERE e.request_id = ANY (requests))
    SELECT jsonb_agg(i) INTO given FROM (
        SELECT e.request_id, e.subject_id, e.untrimmed_id FROM request AS e WHERE e.subject_id IS NOT NULL
        UNION ALL
        SELECT e.request_id, i.subject_id, NULL FROM request AS e JOIN retention._ids_with_digests(
            subject_kind, ARRAY(SELECT x.id_digest FROM request AS x WHERE x.subject_id IS NULL)) AS i USING (id_digest)
        WHERE e.subject_id IS NULL) AS i (place, subject_id, untrimmed_id);
    with_rows := ARRAY(SELECT retention._places_with_rows(subject_kind, given, kept_too => false));
    -- Its grace starts again, since the id may have become someone else's.
    UPDATE retention._erasure AS e
    SET state = 'waiting', problem = 'rows turned up after it was done', finished_at = NULL, subject_id = i.subject_id,
        reopened_at = statement_timestamp(),
        starts_at = statement_timestamp() + (e.starts_at - coalesce(e.reopened_at, e.requested_at))
    FROM jsonb_to_recordset(given) AS i (place bigint, subject_id text)
    WHERE e.request_id = i.place AND i.place = ANY (with_rows) AND e.state = 'done';
    UPDATE retention._erasure AS e SET checked_at = clock_timestamp() WHERE e.request_id = ANY (requests);
END
$$;

-- Looks again for the rows of requests that were done in the last 30 days: for those named, or else for all.
-- A tick looks once in each purge_interval. Returns what failed.
CREATE OR REPLACE FUNCTION retention._reopen_erasures(requests bigint[], is_tick boolean)
RETURNS text[]
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
AS $$
DECLARE
    watched_for constant interval := '30 days';
    kind record;
    problems text[] := '{}';
BEGIN
    IF NOT EXISTS (SELECT FROM retention._erasure AS e WHERE e.finished_at > statement_timestamp() - watched_for)
        OR pg_is_in_recovery() OR retention._paused_because(NULL) IS NOT NULL
        OR (is_tick AND NOT retention._window_is_open(clock_timestamp())) THEN
        RETURN problems;
    END IF;
    PERFORM pg_advisory_xact_lock(1919251558, hashtext('retention.erasures'));
    PERFORM retention._bound_lock_waits();
    FOR kind IN
        SELECT e.kind AS name, array_agg(e.request_id) AS requests FROM retention._erasure AS e
        WHERE e.state = 'done' AND e.finished_at > statement_timestamp() - watched_for
            AND (_reopen_erasures.requests IS NULL OR e.request_id = ANY (_reopen_erasures.requests))
            -- Only the subject's latest request counts, so that a cancelled one ends the watch.
            AND NOT EXISTS (
                SELECT FROM retention._erasure AS later
                WHERE later.id_digest = e.id_digest AND later.kind = e.kind AND later.request_id <> e.request_id
                    AND (later.request_id > e.request_id OR later.finished_at IS NULL))
        GROUP BY e.kind
        HAVING NOT is_tick OR min(e.checked_at) + retention._setting('purge_interval')::interval <= clock_timestamp()
    LOOP
        BEGIN
            PERFORM retention._reopen_kind(kind.name, kind.requests);
        EXCEPTION WHEN OTHERS THEN
            problems := problems || format('could not look again for erased subjects of kind "%s": %s', kind.name, SQLERRM);
        END;
    END LOOP;
    RETURN problems;
END
$$;
