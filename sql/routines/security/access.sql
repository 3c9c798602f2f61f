-- The one list of what each level may use. A name stands for a view, or for every routine of that name.
-- A private name belongs here only if a view or an invoker calls it, and it must then trust no argument.
CREATE OR REPLACE FUNCTION retention._access_list()
RETURNS TABLE (level text, name text)
LANGUAGE sql IMMUTABLE
AS $$
    SELECT level, name
    FROM (VALUES
        ('{operator}'::text[], '{
            set_delete_policy, set_clear_policy, set_partition_policy, drop_policy,
            set_subject, drop_subject, set_link, drop_link, set_minimum, drop_minimum, _declare_minimum,
            guard, configure, forget_key,
            purge, last_run, create_partitions, maintain, schedule, unschedule, pause, resume, set_enabled, why,
            suggest, _schema_facts, _chosen_tables, _draft, _answers, _answer, _for_reading_chunks,
            set_pattern, drop_pattern, matching_schemas, is_scheduled,
            unguard, _held_like, _place_guard, _remove_guard, _why, _why_search,
            _declare_policy, _declare_subject, _declare_link, _drop_subject, _drop_link,
            _abort_batch, _abort_at_pinned_row, _abort_at_compressed_rows, _compressed_export,
            _dry_run, _assert_can_commit, _atomic_commit_error, _begin_run, _work, _step, _finish_run, _look_back,
            export, _export_places, _export_read, export_subject, _subject_places, _index_audit,
            _configure, _schedule, _note_tick, _tend_stored_statements, _begin_due_run, _expire_audit,
            _plan_conversion, _conversion_step,
            set_erasure_rule, drop_erasure_rule, _declare_erasure_rule, _drop_erasure_rule,
            erase, _dry_erase, _begin_erasure, _reopen_erasures, _settle_erasures,
            accept_missing_ids, release_archived_types, _runs_free_of_holds,
            set_archive, drop_archive, _declare_archive, restore, plan_restore, _begin_restore,
            _offload, _begin_offload, _offload_tables, _list_offload, _offload_back_off, _settle_offload, _note_published,
            _create_partitions_quietly, _create_partitions_step, _policies_lacking_partitions, _partition_key
        }'::text[]),
        ('{operator}', retention._form_access()),
        ('{operator, holder}', '{place_hold, place_table_hold, release_hold}'),
        ('{operator, holder, auditor}', '{holds, hold_coverage, guards, _guards}'),
        ('{operator, holder, auditor, eraser}', '{subjects, _subjects}'),
        ('{operator, eraser}', '{request_erasure, request_erasures, cancel_erasure}'),
        ('{operator, auditor, eraser}', '{
            erasures, erasure_rules, plan_erasure, plan_erasures, unfit_ids, find_subjects, receipt
        }'),
        ('{operator, auditor}', '{
            policies, links, minimums, policy_history, settings, status, runs, run_policies, audit, partitions,
            inventory, access, trend, audit_by_day, patterns, archives, offloaded_files, plan_offload,
            plan, new_plan_id, plan_subjects, explain_policy, doctor, audit_of, verify_audit,
            _inventory, _default_settings, _status, _unfinished, _partitions, _archives
        }'),
        ('{operator, trimmer}', '{trim_versions}')
    ) AS list (levels, names), unnest(levels) AS level, unnest(names) AS name
$$;

-- Everything in the schema that a privilege can be granted on, with the one privilege that a level needs.
CREATE OR REPLACE FUNCTION retention._grantable()
RETURNS TABLE (name text, object text, privilege text, owner oid, acl aclitem[])
LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT proname::text, 'ROUTINE ' || oid::regprocedure, 'EXECUTE', proowner,
        coalesce(proacl, acldefault('f', proowner))
    FROM pg_proc WHERE pronamespace = 'retention'::regnamespace
    UNION ALL
    SELECT relname, 'TABLE ' || oid::regclass, 'SELECT', relowner, relacl
    FROM pg_class WHERE relnamespace = 'retention'::regnamespace AND relkind IN ('r', 'v', 'm', 'S')
    UNION ALL
    SELECT typname, 'TYPE ' || oid::regtype, 'USAGE', typowner, coalesce(typacl, acldefault('T', typowner))
    FROM pg_type WHERE typnamespace = 'retention'::regnamespace AND typname LIKE '\_level\_%'
    UNION ALL
    SELECT nspname, 'SCHEMA ' || nspname, 'USAGE', nspowner, nspacl
    FROM pg_namespace WHERE nspname IN ('retention', 'retention_runner')
$$;

-- What the levels entitle each role to, or what one level would entitle one role to.
CREATE OR REPLACE FUNCTION retention._entitlements(only_role oid DEFAULT null, only_level text DEFAULT null)
RETURNS TABLE (grantee oid, object text, privilege text, is_granted boolean)
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT m.role_oid, g.object, g.privilege,
        EXISTS (SELECT FROM aclexplode(g.acl) AS x WHERE x.grantee = m.role_oid AND x.privilege_type = g.privilege)
    FROM (
        SELECT r.oid, a.level FROM retention.access AS a JOIN pg_roles AS r ON r.rolname = a.role
        WHERE only_role IS NULL
        UNION ALL
        SELECT only_role, only_level WHERE only_role IS NOT NULL
    ) AS m (role_oid, level)
    JOIN retention._grantable() AS g ON g.name IN ('retention', '_level_' || m.level)
        OR (m.level, g.name) IN (SELECT l.level, l.name FROM retention._access_list() AS l);
END
$$;

CREATE OR REPLACE FUNCTION retention._grant_entitlements()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    due record;
BEGIN
    FOR due IN SELECT * FROM retention._entitlements() AS e WHERE NOT e.is_granted LOOP
        EXECUTE format('GRANT %s ON %s TO %s', due.privilege, due.object, due.grantee::regrole);
    END LOOP;
END
$$;

-- New objects are open to PUBLIC, and to any role that ALTER DEFAULT PRIVILEGES names.
CREATE OR REPLACE FUNCTION retention._revoke_default_privileges()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    is_update constant boolean := NOT has_type_privilege('public', 'retention._level_operator', 'USAGE');
    extra record;
BEGIN
    FOR extra IN
        SELECT DISTINCT g.object, CASE x.grantee WHEN 0 THEN 'PUBLIC' ELSE x.grantee::regrole::text END AS grantee
        FROM retention._grantable() AS g, aclexplode(g.acl) AS x
        WHERE x.grantee <> g.owner AND (x.grantee = 0 OR (
            x.grantee IN (SELECT (aclexplode(d.defaclacl)).grantee FROM pg_default_acl AS d
                WHERE d.defaclrole = g.owner)
            -- The levels that were granted before an update are no defaults.
            AND NOT (x.privilege_type = g.privilege AND is_update
                     AND (x.grantee, g.object) IN (SELECT e.grantee, e.object FROM retention._entitlements() AS e))))
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', extra.object, extra.grantee);
    END LOOP;
END
$$;

-- pg_dump must read our tables, or the owner of the database could no longer back it up.
CREATE OR REPLACE FUNCTION retention._let_database_owner_dump()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    dumped regclass;
BEGIN
    GRANT USAGE ON SCHEMA retention TO pg_database_owner;
    FOR dumped IN SELECT retention._dumped_relations() LOOP
        EXECUTE format('GRANT SELECT ON %s TO pg_database_owner', dumped);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._check_access_arguments(role_name text, level text)
RETURNS oid
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    role_oid constant oid := (SELECT oid FROM pg_roles WHERE rolname = role_name);
BEGIN
    IF role_oid IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('role "%s" does not exist', role_name);
    END IF;
    IF level IS NULL OR level NOT IN (SELECT l.level FROM retention._access_list() AS l) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('there is no level "%s"', level),
            HINT = 'The levels are operator, holder, eraser, auditor and trimmer.';
    END IF;
    RETURN role_oid;
END
$$;

CREATE OR REPLACE FUNCTION retention.grant_access(role text, level text)
RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    role_oid constant oid := retention._check_access_arguments(role, level);
BEGIN
    IF (role, level) NOT IN (SELECT a.role, a.level FROM retention.access AS a) THEN
        EXECUTE format('GRANT USAGE ON TYPE retention.%I TO %I', '_level_' || level, role);
        INSERT INTO retention._history (object, name, change, after)
        VALUES ('access', role, 'granted', to_jsonb(level));
    END IF;
    PERFORM retention._grant_entitlements();
    -- Expressions are checked through a temporary view.
    IF level = 'operator' AND NOT has_database_privilege(role_oid, current_database(), 'TEMPORARY') THEN
        EXECUTE format('GRANT TEMPORARY ON DATABASE %I TO %I', current_database(), role);
    END IF;
END
$$;
COMMENT ON FUNCTION retention.grant_access IS
'Gives a role one of the levels operator, holder, eraser, auditor and trimmer. For pg_retention''s owner.';

CREATE OR REPLACE FUNCTION retention.revoke_access(role text, level text)
RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    role_oid constant oid := retention._check_access_arguments(role, level);
    given text;
BEGIN
    IF (role, level) NOT IN (SELECT a.role, a.level FROM retention.access AS a) THEN
        RAISE NOTICE 'role "%" does not have the level %', role, level;
        RETURN;
    END IF;
    FOR given IN SELECT e.object FROM retention._entitlements(role_oid, level) AS e LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %I', given, role);
    END LOOP;
    -- Its other levels may need some of that.
    PERFORM retention._grant_entitlements();
    INSERT INTO retention._history (object, name, change, before) VALUES ('access', role, 'revoked', to_jsonb(level));
    IF level = 'operator' AND EXISTS (SELECT FROM retention._policy AS p WHERE p.author = role) THEN
        RAISE WARNING USING
            MESSAGE = format('role "%s" is still the author of policies, which now cannot run', role),
            HINT = 'Declare them again as another operator.';
    END IF;
END
$$;
COMMENT ON FUNCTION retention.revoke_access IS 'Takes one level away from a role. For pg_retention''s owner.';
