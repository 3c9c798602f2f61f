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
        'action', t.action, 'owner', (SELECT pg_get_userbyid(c.relowner) FROM pg_class AS c WHERE c.oid = t.archive),
        'columns', ARRAY(SELECT to_jsonb(c) FROM retention._archive_columns(t.stored, t.source) AS c),
        'accepted', (t.stored).accepted,
        'emptied', ARRAY(
            SELECT DISTINCT jsonb_array_elements_text(d.compiled -> 'columns')
            FROM (
                SELECT p.target, p.compiled FROM retention._policy AS p WHERE p.type = 'clear'
                UNION ALL SELECT r.target, r.compiled FROM retention._erasure_rule AS r WHERE r.action = 'clear') AS d
            WHERE retention._root(to_regclass(d.target)) IN (t.source, t.archive) ORDER BY 1),
        'former_subjects', ARRAY(
            SELECT jsonb_build_object(
                'column', s.name, 'kind', s.kind, 'audit', s.audit, 'is_held', retention._is_held_kind(s.kind, '{}'))
            FROM retention._former_subjects(t.stored, t.source) AS s)))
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
    RETURN retention._ask('archive.with_archives', jsonb_build_object('facts', facts, 'archives', archives,
        'declared_at', (SELECT coalesce(jsonb_object_agg(m.name, retention._utc_text(m.changed_at)), '{}')
            FROM retention._minimum AS m WHERE to_regclass(m.target) = ANY (tables) OR m.target_oid = ANY (tables))));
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
