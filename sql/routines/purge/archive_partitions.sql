-- An expired partition joins its archive without a copy, as a table that inherits from the archive's.

CREATE OR REPLACE FUNCTION retention._has_archive(policy retention._policy)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN EXISTS (SELECT FROM retention._archive AS a WHERE a.policy = (_has_archive.policy).name);
END
$$;

-- The table that has the rows which a policy deletes from a table or its partitions.
CREATE OR REPLACE FUNCTION retention._archive_of(policy_name text, rel oid)
RETURNS regclass
LANGUAGE sql STABLE
AS $$
    SELECT min(t.archive) FROM retention._archive_tables() AS t
    WHERE (t.policy, t.source, t.action) = (policy_name, retention._root(rel), 'delete')
$$;

-- Whether a partition differs so from its archive that its rows have to go there in batches.
CREATE OR REPLACE FUNCTION retention._must_be_copied(policy retention._policy, partition oid)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._is_sharded(partition) THEN
        RETURN retention._has_archive(policy);
    END IF;
    IF NOT retention._has_archive(policy) THEN
        RETURN false;
    END IF;
    RETURN retention._is_chunk(partition) OR retention._is_declared_on(retention._partition_tree(partition)) OR EXISTS (
        SELECT FROM pg_class AS c JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        LEFT JOIN pg_attribute AS k ON k.attrelid = retention._archive_of(policy.name, partition)
            AND (k.attname, k.atttypid) = (a.attname, a.atttypid)
        WHERE c.oid = partition AND (c.relkind <> 'r' OR c.relpersistence <> 'p' OR a.attgenerated = 'v'
            OR k.attcollation <> a.attcollation
            OR retention._stored_type(a.atttypid, a.atttypmod) <> format_type(a.atttypid, a.atttypmod)));
END
$$;

-- The commands that leave a detached partition only its rows, so that it binds nobody and tells nobody anything.
CREATE OR REPLACE FUNCTION retention._stripping(rel regclass)
RETURNS SETOF text
LANGUAGE sql STABLE
AS $$
    SELECT s.command FROM (
        SELECT 1, format('DROP TRIGGER %I ON %s', g.tgname, rel) FROM pg_trigger AS g
        WHERE g.tgrelid = rel AND NOT g.tgisinternal
        UNION ALL
        SELECT 1, format('DROP POLICY %I ON %s', p.polname, rel) FROM pg_policy AS p WHERE p.polrelid = rel
        UNION ALL
        SELECT 1, format('ALTER TABLE %s REPLICA IDENTITY FULL', rel)
        UNION ALL
        SELECT CASE k.contype WHEN 'f' THEN 2 ELSE 3 END, format('ALTER TABLE %s DROP CONSTRAINT %I', rel, k.conname)
        FROM pg_constraint AS k WHERE k.conrelid = rel AND k.contype NOT IN ('n', 't') AND k.conparentid = 0
        UNION ALL
        SELECT 4, format('DROP INDEX %s', i.indexrelid::regclass) FROM pg_index AS i
        WHERE i.indrelid = rel AND NOT EXISTS (
            SELECT FROM pg_constraint AS k WHERE k.conrelid = rel AND k.conindid = i.indexrelid AND k.contype <> 'f')
        UNION ALL
        SELECT 4 + d.place, format('ALTER TABLE %s ALTER %I DROP %s', rel, a.attname, d.what)
        FROM pg_attribute AS a, unnest(ARRAY[
            CASE WHEN a.attgenerated <> '' THEN 'EXPRESSION' WHEN a.attidentity <> '' THEN 'IDENTITY'
                WHEN a.atthasdef THEN 'DEFAULT' END,
            CASE WHEN a.attnotnull THEN 'NOT NULL' END]) WITH ORDINALITY AS d (what, place)
        WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped AND d.what IS NOT NULL
        UNION ALL
        SELECT DISTINCT 7, format('REVOKE ALL ON %s FROM %s CASCADE', rel,
            CASE x.grantee WHEN 0 THEN 'PUBLIC' ELSE x.grantee::regrole::text END)
        FROM pg_class AS c JOIN pg_attribute AS a ON a.attrelid = c.oid,
            LATERAL (SELECT * FROM aclexplode(c.relacl) UNION SELECT * FROM aclexplode(a.attacl)) AS x
        WHERE c.oid = rel AND x.grantee <> c.relowner
    ) AS s (step, command) ORDER BY s.step
$$;

CREATE OR REPLACE FUNCTION retention._join_archive(
    run retention._run, policy retention._policy, rel regclass, archive regclass
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    own pg_class;
    home constant regnamespace := (SELECT c.relnamespace FROM pg_class AS c WHERE c.oid = archive);
    new_name text;
    command text;
BEGIN
    FOREACH command IN ARRAY ARRAY(SELECT retention._stripping(rel)) LOOP
        PERFORM retention._archive_command(policy.author, command);
    END LOOP;
    -- A constant default is noted in the catalog, and no row is written.
    PERFORM retention._archive_command(policy.author, format(
        'ALTER TABLE %1$s OWNER TO %2$I, ADD retention_run_id bigint DEFAULT %3$L, '
        'ADD retention_archived_at timestamptz NOT NULL DEFAULT %4$L%5$s; '
        'ALTER TABLE %1$s ALTER retention_run_id DROP DEFAULT, ALTER retention_archived_at DROP DEFAULT, INHERIT %6$s',
        rel, policy.author, run.run_id, retention._utc_text(now()), (
            SELECT string_agg(format(', ADD %I %s%s', p.name, p.type, p.collate_as), '')
            FROM retention._archive_pairs(NULL, NULL, archive) AS p
            WHERE p.name NOT IN ('retention_run_id', 'retention_archived_at')
                AND NOT EXISTS (SELECT FROM pg_attribute AS a WHERE a.attrelid = rel AND a.attname = p.name::name)),
        archive));
    SELECT * INTO own FROM pg_class AS c WHERE c.oid = rel;
    new_name := retention._unused_name(own.relname, ARRAY(
        SELECT c.relname::text FROM pg_class AS c WHERE c.relnamespace IN (home, own.relnamespace) AND c.oid <> rel));
    PERFORM retention._archive_command(policy.author, format('ALTER TABLE %s RENAME TO %I', rel, new_name))
    WHERE new_name <> own.relname;
    PERFORM retention._archive_command(policy.author, format('ALTER TABLE %s SET SCHEMA %s', rel, home));
END
$$;

-- Takes locked and audited partitions out of their table, and keeps those with rows. False, with nothing done,
-- for a policy that has no archive.
CREATE OR REPLACE FUNCTION retention._archive_partitions(run retention._run, policy retention._policy, partitions oid[])
RETURNS boolean
LANGUAGE plpgsql
SET timezone = 'UTC'
SET datestyle = 'ISO, MDY'
AS $$
DECLARE
    archive regclass;
    rel regclass;
    parent regclass;
BEGIN
    IF NOT retention._has_archive(policy) THEN
        RETURN false;
    END IF;
    archive := retention._archive_of(policy.name, partitions[1]);
    PERFORM retention._abort_batch('@raced@') WHERE NOT EXISTS (
        SELECT FROM retention._archive_tables() AS t
        WHERE t.archive = retention._archive_of((_archive_partitions.policy).name, partitions[1])
            AND retention._columns_are_in_step(t.stored, t.archive, t.source));
    FOREACH rel IN ARRAY partitions LOOP
        -- A subject or a minimum of one partition reaches its archived rows only while the partition exists.
        PERFORM retention._abort_batch('@pinned@') WHERE retention._is_declared_on(retention._partition_tree(rel));
        parent := retention._parent_of(rel);
        DELETE FROM retention._archived_partition AS p WHERE p.name = rel::text;
        INSERT INTO retention._archived_partition
        SELECT rel::text, policy.name, parent::text, pg_get_expr(c.relpartbound, c.oid),
            pg_get_partition_constraintdef(c.oid)
        FROM pg_class AS c WHERE c.oid = rel;
        PERFORM retention._archive_command(policy.author, format('ALTER TABLE %s DETACH PARTITION %s', parent, rel));
        IF EXISTS (SELECT FROM pg_inherits AS i WHERE i.inhrelid = rel) THEN
            -- A schema was renamed under us, and a name meant another table.
            PERFORM retention._abort_batch('@raced@');
        ELSIF retention._has_rows(policy, rel) THEN
            PERFORM retention._join_archive(run, policy, rel, archive);
        ELSE
            PERFORM retention._archive_command(policy.author, format('DROP TABLE %s', rel));
        END IF;
    END LOOP;
    RETURN true;
END
$$;

-- Drops the former partitions whose rows have all expired or been restored, unless someone is using one.
CREATE OR REPLACE FUNCTION retention._drop_emptied_members(archive oid)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    member record;
    context jsonb;
    has_rows text;
BEGIN
    FOR member IN
        SELECT c.oid::regclass AS rel, pg_get_userbyid(c.relowner) AS owner
        FROM pg_inherits AS i JOIN pg_class AS c ON c.oid = i.inhrelid WHERE i.inhparent = archive
    LOOP
        context := jsonb_build_object('role', member.owner, 'search_path', 'pg_catalog, pg_temp');
        has_rows := format('SELECT EXISTS (SELECT FROM %s)', member.rel);
        CONTINUE WHEN retention._query(NULL::boolean, context, has_rows);
        BEGIN
            PERFORM retention._command(context, format('LOCK TABLE %s NOWAIT', member.rel));
            CONTINUE WHEN retention._query(NULL::boolean, context, has_rows);
            PERFORM retention._command(context, format('DROP TABLE %s', member.rel));
        EXCEPTION WHEN lock_not_available OR dependent_objects_still_exist THEN
            NULL;
        END;
    END LOOP;
END
$$;
