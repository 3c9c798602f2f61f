-- Archive tables follow their sources just before a batch needs them, so a migration never waits for one.
-- They belong to the policy's author, and every command on them runs with her rights.

CREATE OR REPLACE FUNCTION retention._archive_command(author name, command text)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._command(jsonb_build_object('role', author, 'search_path', 'pg_catalog, pg_temp'), command)
$$;

-- `wanted`, or with a number after it, so that it is not among `taken` and PostgreSQL does not shorten it.
CREATE OR REPLACE FUNCTION retention._unused_name(wanted text, taken text[])
RETURNS text
LANGUAGE plpgsql IMMUTABLE
AS $$
DECLARE
    suffix text := '';
    tries integer := 1;
BEGIN
    LOOP
        WHILE octet_length(wanted || suffix) > 63 LOOP
            wanted := left(wanted, -1);
        END LOOP;
        EXIT WHEN wanted || suffix <> ALL (taken);
        tries := tries + 1;
        suffix := '_' || tries;
    END LOOP;
    RETURN wanted || suffix;
END
$$;

-- The tables that a policy can change, and how.
CREATE OR REPLACE FUNCTION retention._changed_by(policy retention._policy)
RETURNS TABLE (source oid, action text)
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    removed oid[] := ARRAY[retention._root(to_regclass(policy.target))];
BEGIN
    IF policy.type = 'clear' THEN
        RETURN QUERY SELECT removed[1], 'clear' WHERE removed[1] IS NOT NULL;
        RETURN;
    END IF;
    removed := (
        SELECT retention._closure(removed, array_agg(r.parent), array_agg(r.child))
        FROM retention._relations() AS r WHERE r.removes);
    RETURN QUERY
    SELECT r.rel, 'delete' FROM unnest(removed) AS r (rel) WHERE r.rel IS NOT NULL
    UNION ALL
    SELECT DISTINCT retention._root(k.child), 'set_null' FROM retention._keys() AS k
    WHERE coalesce(k.link_action = 'set_null', k.on_delete IN ('n', 'd')) AND retention._root(k.parent) = ANY (removed);
END
$$;

CREATE OR REPLACE FUNCTION retention._create_archive_table(
    archive retention._archive, author name, source oid, action text
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    home constant oid := to_regnamespace(quote_ident(archive.schema));
    -- A name stays taken while a record or a policy has it, even if its table was renamed.
    taken constant text[] := ARRAY(
        SELECT c.relname::text FROM pg_class AS c WHERE c.relnamespace = home
        UNION ALL SELECT y.typname::text FROM pg_type AS y WHERE y.typnamespace = home
        UNION ALL
        SELECT btrim(substr(n.name, length(quote_ident(archive.schema)) + 2), '"')
        FROM (SELECT t.name FROM retention._archive_table AS t UNION SELECT p.name FROM retention._policy AS p) AS n
        WHERE starts_with(n.name, quote_ident(archive.schema) || '.'));
    wanted text := (SELECT c.relname FROM pg_class AS c WHERE c.oid = source);
    created text;
BEGIN
    IF wanted = ANY (taken) THEN
        wanted := CASE action WHEN 'clear' THEN wanted || '_cleared' WHEN 'set_null' THEN wanted || '_unset'
            ELSE (SELECT n.nspname || '_' || c.relname FROM pg_class AS c
                JOIN pg_namespace AS n ON n.oid = c.relnamespace WHERE c.oid = source) END;
    END IF;
    created := format('%I.%I', archive.schema, retention._unused_name(wanted, taken));
    PERFORM retention._archive_command(author, format(
        'CREATE TABLE %s (%s retention_run_id bigint, retention_archived_at timestamptz NOT NULL%s)', created,
        (SELECT string_agg(format('%I %s%s,', p.name, p.type, p.collate_as), ' ' ORDER BY p.number)
         FROM retention._archive_pairs(NULL, NULL, source) AS p),
        CASE WHEN action <> 'delete' THEN ', retention_wrote jsonb' END));
    -- A table with no key could not be deleted from once a publication has it.
    PERFORM retention._archive_command(author, format('ALTER TABLE %s REPLICA IDENTITY FULL', created));
    PERFORM retention._distribute_like(created::regclass, source) WHERE retention._is_sharded(source);
    INSERT INTO retention._archive_table
    SELECT created, created::regclass, archive.policy, action, source::regclass::text, source,
        retention._database_identity(), archive.keep,
        coalesce(jsonb_agg(ROW(p.name, p.name, p.number, p.number, false, NULL)::retention._archive_column
            ORDER BY p.number), '[]')
    FROM retention._archive_pairs(NULL, NULL, source) AS p;
END
$$;

-- Makes the expiry of an archive table an ordinary policy, so that it is planned, audited and watched as one.
CREATE OR REPLACE FUNCTION retention._set_expiry(stored retention._archive_table, author name)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    archive constant regclass := stored.table_oid;
    wanted constant jsonb := jsonb_build_object(
        'clock', retention._column_expression(archive, 'retention_archived_at'), 'keep', stored.keep);
BEGIN
    IF stored.keep IS NULL THEN
        DELETE FROM retention._policy AS p WHERE p.name = stored.name;
        DELETE FROM retention._policy_state AS s WHERE s.policy = stored.name AND FOUND;
    ELSIF NOT EXISTS (
        SELECT FROM retention._policy AS p WHERE p.name = stored.name
            AND (p.target, p.target_oid, p.compiled, p.author) = (archive::text, archive::oid, wanted, _set_expiry.author)
    ) THEN
        DELETE FROM retention._policy AS p WHERE p.name = stored.name;
        INSERT INTO retention._policy (name, type, target, target_oid, arguments, compiled, author, search_path)
        VALUES (stored.name, 'delete', archive::text, archive,
            jsonb_build_object('clock', 'retention_archived_at', 'keep', stored.keep), wanted, author,
            coalesce((SELECT p.search_path FROM retention._policy AS p WHERE p.name = stored.policy),
                'pg_catalog, pg_temp'));
        INSERT INTO retention._policy_state (policy) VALUES (stored.name) ON CONFLICT DO NOTHING;
    END IF;
END
$$;

-- Brings one table in step with its source. False if that has to wait for a purge.
CREATE OR REPLACE FUNCTION retention._keep_in_step(stored retention._archive_table, is_inline boolean)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    archive constant regclass := retention._archive_now(stored);
    live constant regclass := retention._root(
        retention._followed_table(stored.source, stored.source_oid, stored.origin));
    owner constant name := (SELECT pg_get_userbyid(c.relowner) FROM pg_class AS c WHERE c.oid = archive);
    author constant name := coalesce((
        SELECT p.author FROM retention._policy AS p JOIN retention._archive AS a ON a.policy = p.name
        WHERE p.name = stored.policy), owner);
    columns_fit constant boolean := retention._columns_are_in_step(stored, archive, live);
    upkeep constant text[] := retention._archive_rights(archive, live) || retention._archive_indexes(stored, archive);
    command text;
BEGIN
    IF live IS NULL OR (columns_fit AND upkeep = '{}' AND owner = author
        AND (stored.table_oid, coalesce(stored.renamed_to, stored.name), stored.source_oid, stored.source, stored.origin)
            = (archive::oid, archive::text, live::oid, live::text, retention._database_identity())) THEN
        PERFORM retention._set_expiry(stored, author) WHERE NOT is_inline AND stored.table_oid = archive;
        RETURN true;
    ELSIF is_inline AND (retention._has_one_snapshot() OR EXISTS (
        SELECT FROM retention._archive_pairs(stored, archive, live) AS p WHERE p.kept_type <> p.type)) THEN
        RETURN false;
    END IF;
    SELECT * INTO STRICT stored FROM retention._archive_table AS t WHERE t.name = stored.name FOR UPDATE;
    PERFORM retention._make_runner(author);
    IF owner <> author THEN
        EXECUTE (SELECT string_agg(format('ALTER TABLE %s OWNER TO %I', m.rel::regclass, author), '; ')
            FROM unnest(retention._family(archive)) AS m (rel));
    END IF;
    UPDATE retention._archive_table AS t
    SET columns = retention._follow_columns(stored, archive, live, author), table_oid = archive,
        renamed_to = nullif(archive::text, t.name), source = live::text, source_oid = live, origin = retention._database_identity()
    WHERE t.name = stored.name RETURNING * INTO stored;
    FOREACH command IN ARRAY retention._archive_rights(archive, live) || CASE WHEN NOT is_inline
        THEN retention._archive_indexes(stored, archive) END LOOP
        PERFORM retention._archive_command(author, command);
    END LOOP;
    PERFORM retention._set_expiry(stored, author);
    RETURN true;
END
$$;

-- Readies the tables that a policy copies to, or, for one that removes from an archive, that archive and its owners.
-- `is_inline` says that this is the application's transaction; the answer is false if it must then do nothing.
CREATE OR REPLACE FUNCTION retention._prepare_archive(policy retention._policy, is_inline boolean DEFAULT false)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    archive retention._archive;
    around oid[] := '{}';
    needed record;
BEGIN
    IF NOT EXISTS (SELECT FROM retention._archive_table) AND NOT EXISTS (SELECT FROM retention._archive) THEN
        RETURN true;
    END IF;
    SELECT * INTO archive FROM retention._archive AS a WHERE a.policy = (_prepare_archive.policy).name;
    IF FOUND THEN
        FOR needed IN SELECT * FROM retention._changed_by(policy) LOOP
            PERFORM retention._assert_can_archive(needed.source);
            FOR look IN 1..2 LOOP
                EXIT WHEN EXISTS (
                    SELECT FROM retention._archive_tables() AS t
                    WHERE (t.policy, t.source, t.action) = (archive.policy, needed.source, needed.action));
                IF is_inline AND retention._has_one_snapshot() THEN
                    RETURN false;
                ELSIF look = 1 THEN
                    -- Another caller may be creating it.
                    PERFORM FROM retention._archive AS a WHERE a.policy = archive.policy FOR UPDATE;
                ELSE
                    PERFORM retention._forget_dropped_archives(archive.policy);
                    PERFORM retention._create_archive_table(archive, policy.author, needed.source, needed.action);
                END IF;
            END LOOP;
        END LOOP;
    ELSIF EXISTS (SELECT FROM retention._archive_table AS t WHERE policy.target IN (t.name, t.table_oid::regclass::text)) THEN
        PERFORM retention._drop_emptied_members(to_regclass(policy.target)) WHERE policy.compiled ->> 'erasure' IS NULL;
        around := retention._roots_around(to_regclass(policy.target));
    ELSE
        RETURN true;
    END IF;
    PERFORM retention._note_subjects(archive.policy) WHERE archive.policy IS NOT NULL AND NOT is_inline;
    RETURN (
        SELECT bool_and(retention._keep_in_step(t.stored, is_inline)) IS NOT false FROM retention._archive_tables() AS t
        WHERE t.policy = archive.policy OR t.archive = ANY (around));
EXCEPTION WHEN lock_not_available THEN
    IF is_inline THEN
        RETURN false;
    END IF;
    RAISE;
END
$$;

-- Forgets the archive tables that someone has dropped, with the policies by which they expired. With no policy,
-- it leaves those from before a restore, which may only have been renamed.
CREATE OR REPLACE FUNCTION retention._forget_dropped_archives(policy_name text)
RETURNS void
LANGUAGE sql
AS $$
    WITH gone AS (
        DELETE FROM retention._archive_table AS t
        WHERE coalesce(t.policy = policy_name, t.origin = retention._database_identity())
            AND retention._archive_now(t) IS NULL
        RETURNING t.name
    ), state AS (
        DELETE FROM retention._policy_state AS s WHERE s.policy IN (SELECT name FROM gone)
    )
    DELETE FROM retention._policy AS p WHERE p.name IN (SELECT name FROM gone)
$$;

-- Someone may have dropped, renamed or moved an archive table. Users cannot declare the policy by which it
-- expires, so that policy is dropped or rebound here.
CREATE OR REPLACE FUNCTION retention._follow_archive_tables()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._archive_table) THEN
        RETURN;
    END IF;
    PERFORM retention._forget_dropped_archives(NULL);
    WITH renamed AS (
        UPDATE retention._archive_table AS t SET renamed_to = nullif(t.table_oid::regclass::text, t.name)
        WHERE retention._archive_now(t) = t.table_oid AND coalesce(t.renamed_to, t.name) <> t.table_oid::regclass::text
        RETURNING t.name, t.table_oid
    )
    UPDATE retention._policy AS p SET target = r.table_oid::regclass::text
    FROM renamed AS r WHERE (p.name, p.target_oid) = (r.name, r.table_oid);
END
$$;

CREATE OR REPLACE FUNCTION retention._assert_can_archive(source oid)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF pg_partition_root(source) IS NULL AND NOT retention._is_hypertable(source)
        AND EXISTS (SELECT FROM pg_inherits AS i WHERE source IN (i.inhparent, i.inhrelid)) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s cannot be archived, because it inherits or is inherited from', source::regclass),
            DETAIL = 'A row could have columns that its archive lacks.',
            HINT = 'Use declarative partitions, or call retention.drop_archive().';
    ELSIF EXISTS (
        SELECT FROM pg_attribute AS a
        WHERE a.attrelid = source AND a.attname IN ('retention_run_id', 'retention_archived_at', 'retention_wrote')
    ) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s cannot be archived, because it has a column that archives add', source::regclass),
            HINT = 'Those are retention_run_id, retention_archived_at and retention_wrote. '
                'An archive has no archive of its own.';
    END IF;
END
$$;
