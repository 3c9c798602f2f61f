-- What the planner is told of archives.

-- The planner's class Destination; NULL for a policy that keeps no copy.
CREATE OR REPLACE FUNCTION retention._destination_facts(policy retention._policy)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    archive_schema constant text := (SELECT a.schema FROM retention._archive AS a WHERE a.policy = (_destination_facts.policy).name);
BEGIN
    -- An erasure is never archived, whatever its rule is called.
    IF archive_schema IS NULL OR policy.compiled ->> 'erasure' IS NOT NULL THEN
        RETURN NULL;
    END IF;
    RETURN jsonb_build_object('schema', archive_schema, 'tables', ARRAY(
        SELECT jsonb_build_object(
            'name', t.archive::regclass::text, 'source', t.source::bigint, 'action', t.action,
            'columns', p.columns, 'slots', p.slots, 'fits', p.fits)
        FROM retention._archive_tables() AS t, LATERAL (
            SELECT jsonb_object_agg(c.name, c.kept_as), jsonb_object_agg(c.name, c.slot),
                bool_and(c.type IS NOT DISTINCT FROM c.kept_type)
            FROM retention._archive_pairs(t.stored, t.archive, t.source) AS c) AS p (columns, slots, fits)
        WHERE t.policy = (_destination_facts.policy).name AND t.source IS NOT NULL));
END
$$;

-- The planner's class ArchiveFact, for the archives among these tables.
CREATE OR REPLACE FUNCTION retention._archive_facts(tables oid[])
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_agg(jsonb_build_object(
        'oid', t.archive::bigint, 'source', t.source::bigint, 'source_name', (t.stored).source, 'policy', t.policy,
        'action', t.action,
        'columns', ARRAY(SELECT to_jsonb(c) FROM retention._archive_columns(t.stored, t.source) AS c)))
    FROM retention._archive_tables() AS t WHERE t.archive = ANY (tables)
$$;

-- Gives each archive among the facts the subjects, holds, minimums and owners of its source.
CREATE OR REPLACE FUNCTION retention._with_archives(facts jsonb, tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    archives jsonb;
BEGIN
    IF EXISTS (SELECT FROM retention._archive_table) THEN
        archives := retention._archive_facts(tables);
    END IF;
    IF archives IS NULL THEN
        RETURN facts;
    END IF;
    RETURN retention._ask('archive.with_archives', jsonb_build_object('facts', facts, 'archives', archives));
END
$$;

-- The policy by which archived rows expire is ours, and only set_archive() changes it.
CREATE OR REPLACE FUNCTION retention._refuse_expiry_policy(policy_name text)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    owner constant text := (SELECT t.policy FROM retention._archive_tables() AS t WHERE (t.stored).name = policy_name);
BEGIN
    IF owner IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('"%s" is the expiry of the archive of policy "%s"', policy_name, owner),
            HINT = 'Change its period with retention.set_archive(), or stop it with retention.pause().';
    END IF;
END
$$;

-- Why some archived rows cannot be searched for a subject.
CREATE OR REPLACE FUNCTION retention._unsearchable_archives()
RETURNS SETOF text
LANGUAGE sql STABLE
AS $$
    SELECT format('%s is the archive of %s, which is gone: drop it too, or create that table again',
        t.archive::regclass, (t.stored).source)
    FROM retention._archive_tables() AS t WHERE t.source IS NULL
    UNION ALL
    SELECT format('%s has ids of an earlier type in "%s": convert them into "%s", and drop that column',
        t.archive::regclass, c.name, c.source)
    FROM retention._archive_tables() AS t, retention._archive_columns(t.stored, t.source) AS c
    WHERE c.is_retired AND EXISTS (SELECT FROM pg_attribute AS a WHERE a.attrelid = t.archive AND a.attname = c.name::name)
        AND EXISTS (
            SELECT FROM pg_constraint AS k
            WHERE k.contype = 'f' AND ((k.conrelid = t.source AND c.number = ANY (k.conkey))
                OR (k.confrelid = t.source AND c.number = ANY (k.confkey)))
            UNION ALL
            SELECT FROM retention._subject AS s
            WHERE to_regclass(s.target) = t.source AND s.compiled -> 'columns' -> c.source IS NOT NULL)
$$;
