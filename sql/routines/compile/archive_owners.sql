-- Archived rows that no longer show whose they are. The audit named their subjects when they were archived,
-- so it can often tell whose they are not.

-- Whether a record of the audit would name anyone of this kind who had a row among those that it counts.
CREATE OR REPLACE FUNCTION retention._names_everyone(record retention._audit, of_kind text, since timestamptz)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT record.names_all AND record.purged_at > since
        AND EXISTS (SELECT FROM retention._ids_in(record) AS i WHERE i.kind = of_kind)
$$;

-- From when on the audit has known the subjects of this kind and these tables as they are declared now.
CREATE OR REPLACE FUNCTION retention._subjects_known_since(subject_kind text, tables oid[])
RETURNS timestamptz
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN retention._is_concealed(subject_kind) THEN 'infinity' ELSE coalesce(max(h.changed_at), '-infinity') END
    FROM retention._history AS h
    WHERE h.name = ANY (tables::regclass[]::text[])
        AND (h.object = 'link' OR (h.object = 'subject' AND coalesce(h.after, h.before) ->> 'kind' = subject_kind))
$$;

-- The runs that put rows in an archive and are known to have named all their subjects of a kind, with those ids
-- in lower case. Trims count as run 0.
CREATE OR REPLACE FUNCTION retention._archived_ids(archive_oid oid, of_kind text, only_runs bigint[] DEFAULT null)
RETURNS TABLE (run_id bigint, ids text[])
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    -- A run may have lost its first records to audit_keep.
    expired constant timestamptz := (SELECT max(a.cutoff) FROM retention._audit AS a WHERE a.action = 'expire_audit');
    since constant timestamptz := greatest(
        retention._subjects_known_since(of_kind, retention._tables_around(archive_oid)), expired + '1 day');
BEGIN
    -- Two spellings of a numeric, for one, can be the same id.
    IF NOT retention._id_types(of_kind) <@ '{uuid, smallint, integer, bigint, text, character varying}' THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT r.run_id, ARRAY(
        SELECT DISTINCT coalesce(p.uuid_id::text, p.bigint_id::text, lower(btrim(p.text_id)))
        FROM retention._audit AS a, retention._ids_in(a) AS i,
            unnest(i.uuid_ids, i.bigint_ids, i.text_ids) AS p (uuid_id, bigint_id, text_id)
        WHERE a.audit_id = ANY (r.records) AND i.kind = of_kind)
    FROM (
        SELECT coalesce(a.run_id, 0), array_agg(a.audit_id)
        FROM retention._archive_tables() AS t, LATERAL (SELECT retention._family(t.source)::regclass[]::text[]) AS f (names)
        JOIN retention._audit AS a ON a.target = ANY (f.names) AND a.action NOT IN ('trigger', 'restore') AND a.affected > 0
        WHERE t.archive = archive_oid AND a.policy = t.policy AND (a.run_id IS NOT NULL OR expired IS NULL)
            AND (only_runs IS NULL OR coalesce(a.run_id, 0) = ANY (only_runs))
        GROUP BY 1 HAVING bool_and(retention._names_everyone(a, of_kind, since))) AS r (run_id, records);
END
$$;

-- Each way in which _archived_ids could spell an id.
CREATE OR REPLACE FUNCTION retention._as_audited(id text)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY[lower(btrim(id)), retention._plain_id(btrim(id), '{bigint}'), retention._plain_id(btrim(id), '{uuid}')]
$$;

-- The runs that put no held subject's row in this archive. A batch's own statement asks.
CREATE OR REPLACE FUNCTION retention._runs_free_of_holds(archive oid, subject_kind text)
RETURNS SETOF bigint
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    WITH run AS MATERIALIZED (SELECT * FROM retention._archived_ids(archive, subject_kind))
    SELECT r.run_id FROM run AS r
    EXCEPT
    SELECT r.run_id FROM run AS r, unnest(r.ids) AS i (id) WHERE i.id IN (
        SELECT unnest(retention._as_audited(h.subject_id)) FROM retention._binding_holds('{}') AS h
        WHERE h.kind = subject_kind)
$$;

-- Each way in which rows of an archive have lost an owner of this kind, or of any, with the runs that archived them.
-- `slots` are the columns in which they lack a value, or NULL if their parent is gone. `is_audited` says that
-- they still showed their owner when they were archived.
CREATE OR REPLACE FUNCTION retention._unowned_rows(archive oid, subject_kind text)
RETURNS TABLE (what text, slots integer[], is_audited boolean, runs bigint[])
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    fact constant jsonb := retention._archive_facts(ARRAY[archive]) -> 0;
    query record;
BEGIN
    FOR query IN
        SELECT * FROM jsonb_to_recordset(retention._ask('archive.doubt_queries', jsonb_build_object(
            'facts', retention._facts_around(archive, jsonb_build_object('reader', fact -> 'owner')),
            'archive', fact, 'kind', subject_kind))
        ) AS q (what text, slots integer[], is_audited boolean, statement text, context jsonb)
    LOOP
        SELECT query.what, query.slots, query.is_audited, array_agg(r.id) INTO what, slots, is_audited, runs
        FROM retention._query(NULL::bigint, query.context, query.statement) AS r (id);
        CONTINUE WHEN runs IS NULL;
        RETURN NEXT;
    END LOOP;
END
$$;

-- Why a search of the archives may miss rows of these subjects, by their places in `ids`. No place means all of them.
CREATE OR REPLACE FUNCTION retention._unsearchable_archives(subject_kind text, ids text[])
RETURNS TABLE (place bigint, problem text)
LANGUAGE plpgsql
AS $$
DECLARE
    lost record;
    tables oid[];
BEGIN
    IF NOT EXISTS (SELECT FROM retention._archive_table) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT NULL::bigint, format('%s is the archive of %s, which is gone: drop it too, or create that table again',
        t.archive::regclass, (t.stored).source)
    FROM retention._archive_tables() AS t WHERE t.source IS NULL
    UNION ALL
    SELECT NULL, format('archive table %s was not found after a restore: if it was renamed, give it that name again, '
        'and else call retention.set_archive() or retention.drop_archive() for policy "%s"',
        coalesce(t.renamed_to, t.name), t.policy)
    FROM retention._archive_table AS t
    WHERE retention._archive_now(t) IS NULL AND t.origin <> retention._database_identity();
    tables := retention._tables_of_kind(subject_kind);
    FOR lost IN
        SELECT t.archive::regclass, u.*
        FROM (SELECT x.archive FROM retention._archive_tables() AS x WHERE x.archive = ANY (tables) OFFSET 0) AS t,
            retention._unowned_rows(t.archive, subject_kind) AS u
    LOOP
        problem := format('%s has rows %s: %s', lost.archive, lost.what, CASE
            WHEN lost.slots IS NULL THEN 'remove those, since they may be this subject''s'
            WHEN lost.is_audited THEN 'remove those, or call retention.accept_missing_ids() if they are nobody''s'
            ELSE 'fill that in there too, or call retention.accept_missing_ids()' END);
        RETURN QUERY
        WITH run AS MATERIALIZED (
            SELECT * FROM retention._archived_ids(lost.archive, subject_kind, lost.runs) WHERE lost.is_audited
        )
        SELECT NULL::bigint, problem WHERE (SELECT count(*) FROM run) < cardinality(lost.runs)
        UNION
        SELECT g.place, problem
        FROM unnest(ids) WITH ORDINALITY AS g (id, place), unnest(retention._as_audited(g.id)) AS s (id)
        WHERE s.id IN (SELECT unnest(r.ids) FROM run AS r) AND (SELECT count(*) FROM run) = cardinality(lost.runs);
    END LOOP;
END
$$;
