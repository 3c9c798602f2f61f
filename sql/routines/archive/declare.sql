-- Giving a policy an archive, and taking it away.

CREATE OR REPLACE FUNCTION retention._archive_record(archive retention._archive)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object('schema', archive.schema, 'keep', archive.keep) WHERE archive.policy IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION retention._provide_archive_schema(home text, caller name, policy retention._policy)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF home IN ('retention', 'retention_runner', 'information_schema') OR home LIKE 'pg\_%' OR home <> home::name::text THEN
        RAISE invalid_schema_name USING
            MESSAGE = format('"%s" cannot be the schema of an archive', home),
            HINT = 'Name a schema of your own, in up to 63 bytes. It is created if it does not exist.';
    ELSIF to_regnamespace(quote_ident(home)) IS NULL THEN
        IF NOT has_database_privilege(caller, current_database(), 'CREATE') THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('schema "%s" does not exist, and role "%s" may not create it', home, caller),
                HINT = format('Run: CREATE SCHEMA %I AUTHORIZATION %I.', home, policy.author);
        END IF;
        EXECUTE format('CREATE SCHEMA %I AUTHORIZATION %I', home, policy.author);
        -- The privileges on each table decide who reads it.
        EXECUTE format('GRANT USAGE ON SCHEMA %I TO PUBLIC', home);
    ELSIF NOT (has_schema_privilege(policy.author, home, 'CREATE') AND has_schema_privilege(policy.author, home, 'USAGE'))
    THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s", the author of policy "%s", may not create tables in schema "%s"',
                policy.author, policy.name, home),
            HINT = format('Run: GRANT USAGE, CREATE ON SCHEMA %I TO %I.', home, policy.author);
    END IF;
END
$$;

-- Stores the archive, and gives its tables their period. Those that exist stay in their schema.
CREATE OR REPLACE FUNCTION retention._store_archive(archive retention._archive, policy retention._policy)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    DELETE FROM retention._archive AS a WHERE a.policy = archive.policy;
    INSERT INTO retention._archive VALUES (archive.*);
    UPDATE retention._archive_table AS t SET keep = archive.keep WHERE t.policy = archive.policy;
    PERFORM retention._prepare_archive(policy);
    PERFORM retention._check_policy(policy);
END
$$;

CREATE OR REPLACE FUNCTION retention._declare_archive(
    policy_name text, home text, keep text, approval text, caller retention._caller
)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    policy retention._policy;
    old retention._archive;
    new retention._archive;
    expiries text[];
    shortened text[];
BEGIN
    PERFORM retention._close_gate_if_unchanged(NULL, caller);
    PERFORM retention._bound_lock_waits();
    policy := retention._named_policy(policy_name);
    IF NOT pg_has_role(caller, policy.author, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('policy "%s" belongs to role "%s"', policy.name, policy.author),
            DETAIL = 'Its archive would be made and written with that role''s rights.',
            HINT = 'Call this as that role, or declare the policy again as your own.';
    END IF;
    SELECT * INTO old FROM retention._archive AS a WHERE a.policy = policy_name;
    PERFORM retention._forget_dropped_archives(policy_name);
    new := ROW(policy.name, retention._required(home, 'schema', 'Name the schema that is to have the copies.'),
        CASE WHEN keep IS NOT NULL THEN
            retention._ask('run.normal_period', jsonb_build_object('text', keep, 'what', 'keep')) #>> '{}' END,
        nullif(btrim(approval), ''), clock_timestamp());
    IF (old.schema, old.keep) IS NOT DISTINCT FROM (new.schema, new.keep) THEN
        PERFORM retention._prepare_archive(policy);
        RETURN;
    END IF;
    expiries := ARRAY(
        SELECT (t.stored).name FROM retention._archive_tables() AS t
        WHERE t.policy = policy_name AND new.keep::interval < coalesce((t.stored).keep::interval, '100000 years'));
    PERFORM retention._provide_archive_schema(new.schema, caller, policy);
    PERFORM retention._store_archive(new, policy);
    IF expiries <> '{}' THEN
        shortened := '{"archived rows are kept for a shorter time"}';
        IF new.approval IS NULL THEN
            PERFORM retention._refuse_unapproved(format('this archive of policy "%s"', policy.name), shortened,
                retention._planned_total(expiries));
        END IF;
        PERFORM retention._restart_intervals(expiries);
    END IF;
    PERFORM retention._note_change('archive', policy.name, retention._archive_record(old),
        retention._archive_record(new), approval, shortened);
END
$$;

CREATE OR REPLACE FUNCTION retention.set_archive(
    policy text, schema text DEFAULT 'archive', keep text DEFAULT null, approval text DEFAULT null
)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._declare_archive(policy, schema, keep, approval, current_user)
$$;
COMMENT ON FUNCTION retention.set_archive IS
'Makes a policy copy all that it removes or changes to tables in a schema, where it stays for keep, or for ever.';

CREATE OR REPLACE FUNCTION retention.drop_archive(policy text, approval text DEFAULT null)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    old retention._archive;
    reasons constant text[] := '{"what it removes can no longer be restored"}';
BEGIN
    PERFORM retention._close_gate_if_unchanged(NULL);
    DELETE FROM retention._archive AS a WHERE a.policy = drop_archive.policy RETURNING * INTO old;
    IF NOT FOUND AND EXISTS (
        SELECT FROM retention._archive_table AS t WHERE t.policy = drop_archive.policy AND retention._archive_now(t) IS NULL
    ) THEN
        PERFORM retention._forget_dropped_archives(policy);
        RETURN;
    ELSIF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('policy "%s" has no archive', policy), HINT = 'See retention.archives.';
    ELSIF coalesce(btrim(approval), '') = '' AND EXISTS (SELECT FROM retention._policy AS p WHERE p.name = old.policy) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('dropping the archive of policy "%s" needs an approval', policy),
            DETAIL = 'What the policy removes from then on cannot be restored.',
            HINT = 'Pass approval => ''REFERENCE'' once the change is approved.';
    END IF;
    PERFORM retention._forget_dropped_archives(old.policy);
    PERFORM retention._restart_intervals(ARRAY[old.policy]);
    PERFORM retention._note_change('archive', old.policy, retention._archive_record(old), NULL, approval, reasons);
END
$$;
COMMENT ON FUNCTION retention.drop_archive IS
'Stops a policy from keeping copies. Those that it has stay until they expire. Needs an approval.';

-- An archive table, by the name that the view `archives` gives it.
CREATE OR REPLACE FUNCTION retention._named_archive(archive regclass)
RETURNS retention._archive_table
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    stored constant retention._archive_table := (
        SELECT t.stored FROM retention._archive_tables() AS t WHERE t.archive = _named_archive.archive);
BEGIN
    IF stored.name IS NULL THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not an archive table', coalesce(archive::text, 'NULL')), HINT = 'See retention.archives.';
    END IF;
    RETURN stored;
END
$$;

CREATE OR REPLACE FUNCTION retention.accept_missing_ids(archive regclass, approval text)
RETURNS text[]
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    stored retention._archive_table := retention._named_archive(archive);
    slots integer[];
    names text[];
BEGIN
    PERFORM retention._required(approval, 'approval',
        'Pass approval => ''REFERENCE'' once it is agreed that these rows are nobody''s.');
    PERFORM retention._bound_lock_waits();
    PERFORM retention._keep_in_step(stored, is_inline => false);
    slots := ARRAY(SELECT DISTINCT unnest(u.slots) FROM retention._unowned_rows(archive, NULL) AS u);
    PERFORM retention._close_gate_if_unchanged(NULL);
    UPDATE retention._archive_table AS t SET accepted = ARRAY(SELECT DISTINCT unnest(t.accepted || slots) ORDER BY 1)
    WHERE t.name = stored.name RETURNING * INTO stored;
    names := ARRAY(
        SELECT c.name FROM jsonb_populate_recordset(NULL::retention._archive_column, stored.columns) AS c
        WHERE c.slot = ANY (slots) AND NOT c.is_retired ORDER BY 1);
    PERFORM retention._note_change('archive', stored.name, NULL, jsonb_build_object('accepts_null_in', names), approval,
        '{"rows with no id there count as nobody''s"}') WHERE names <> '{}';
    RETURN names;
END
$$;
COMMENT ON FUNCTION retention.accept_missing_ids IS
'Declares that archived rows which may have missed a backfill are nobody''s. Returns the columns concerned.';

-- An archive's column can be the last to use a type that a migration has replaced, which then cannot be dropped.
CREATE OR REPLACE FUNCTION retention.release_archived_types()
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    unused record;
BEGIN
    PERFORM retention._bound_lock_waits();
    FOR unused IN
        SELECT t.archive::regclass AS archive, a.attname, pg_get_userbyid(c.relowner) AS owner
        FROM retention._archive_tables() AS t
        JOIN pg_class AS c ON c.oid = t.archive
        JOIN pg_attribute AS a ON a.attrelid = t.archive AND a.atttypid >= 16384 AND NOT a.attisdropped
        WHERE NOT EXISTS (
            SELECT FROM retention._archive_pairs(t.stored, t.archive, t.source) AS p
            WHERE p.kept_as = a.attname::text AND p.type = p.kept_type)
    LOOP
        PERFORM retention._make_runner(unused.owner);
        PERFORM retention._archive_command(unused.owner,
            format('ALTER TABLE %s ALTER %I TYPE text', unused.archive, unused.attname));
    END LOOP;
END
$$;
COMMENT ON FUNCTION retention.release_archived_types IS
'Turns into text each archived column of a type that its source no longer has, so that DROP TYPE can go ahead.';

-- The rows of the archives view.
CREATE OR REPLACE FUNCTION retention._archives()
RETURNS TABLE (
    policy text, source text, action text, archive text, schema text, keep text, is_active boolean,
    estimated_rows bigint, bytes bigint
)
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT coalesce(t.policy, a.policy), coalesce(t.source::regclass::text, (t.stored).source), t.action,
        t.archive::regclass::text, coalesce(a.schema, n.nspname), coalesce((t.stored).keep, a.keep), a.policy IS NOT NULL,
        size.estimated_rows, size.bytes
    FROM retention._archive_tables() AS t
    JOIN pg_class AS c ON c.oid = t.archive
    JOIN pg_namespace AS n ON n.oid = c.relnamespace
    CROSS JOIN LATERAL (
        SELECT sum(retention._estimated_rows(m.oid, m.reltuples))::bigint, sum(pg_total_relation_size(m.oid))::bigint
        FROM pg_class AS m WHERE m.oid = ANY (retention._family(c.oid)) HAVING NOT retention._is_sharded(c.oid)
        UNION ALL
        SELECT sum(s.row_count)::bigint, sum(s.bytes)::bigint FROM retention._sharded_sizes(ARRAY[c.oid]) AS s
        HAVING retention._is_sharded(c.oid)) AS size (estimated_rows, bytes)
    FULL JOIN retention._archive AS a ON a.policy = t.policy
$$;
