CREATE OR REPLACE FUNCTION retention._compile_policy(policy retention._policy, context jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    tables constant jsonb := jsonb_build_object('t', policy.target);
    parsed jsonb := '{}'::jsonb;
    argument text;
BEGIN
    FOREACH argument IN ARRAY '{clock, expires_at, only_if, row_keep}'::text[] LOOP
        CONTINUE WHEN NOT policy.arguments ? argument;
        parsed[argument] := retention._compile(context, argument, policy.arguments ->> argument, tables);
    END LOOP;
    IF jsonb_typeof(policy.arguments -> 'set_to') <> 'object' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'set_to is not a JSON object',
            HINT = 'Map each column to an SQL expression, as in ''{"email": "''''redacted''''"}''.';
    END IF;
    FOR argument IN SELECT jsonb_object_keys(policy.arguments -> 'set_to') LOOP
        parsed['set_to'][argument] := retention._compile(
            context, format('set_to for "%s"', argument), policy.arguments -> 'set_to' ->> argument, tables);
    END LOOP;
    IF policy.arguments ? 'time_zone' THEN
        parsed['time_zone'] := to_jsonb(retention._zone_name(policy.arguments ->> 'time_zone', 'time_zone'));
    END IF;
    RETURN retention._ask('declare.compile_policy', jsonb_build_object(
        'name', policy.name, 'type', policy.type, 'arguments', policy.arguments, 'expressions', parsed,
        'table', retention._table_facts(ARRAY[retention._root(policy.target_oid)]) -> 0,
        'policies', retention._compiled_policies()));
END
$$;

-- Why the declaration needs an approval; empty if it needs none.
CREATE OR REPLACE FUNCTION retention._removes_more(old retention._policy, new retention._policy)
RETURNS text[]
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN CASE
        WHEN old.name IS NULL THEN ARRAY(
            SELECT 'a policy of this name was dropped earlier' FROM retention._history AS h
            WHERE h.object = 'policy' AND h.name = new.name AND h.change = 'dropped' LIMIT 1)
        WHEN old.type <> new.type THEN '{"its type has changed"}'
        WHEN old.target <> new.target AND old.target_oid <> new.target_oid THEN '{"its table has changed"}'
        ELSE ARRAY(SELECT jsonb_array_elements_text(retention._ask('declare.removes_more', jsonb_build_object(
            'name', new.name, 'new', new.compiled,
            'policies', retention._compiled_policies() || jsonb_build_object(old.name, old.compiled)))))
    END;
END
$$;

CREATE OR REPLACE FUNCTION retention._policy_record(policy retention._policy)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object('type', policy.type, 'target', policy.target, 'author', policy.author) || policy.arguments
$$;

-- A policy, and all those that are kept as long as it.
CREATE OR REPLACE FUNCTION retention._with_followers(policy_name text)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE kept (name) AS (
        SELECT policy_name
        UNION
        SELECT p.name FROM kept JOIN retention._policy AS p ON p.compiled -> 'keep_as_long_as' ? kept.name
    )
    SELECT array_agg(kept.name) FROM kept
$$;

CREATE OR REPLACE FUNCTION retention._start_afresh(policy_name text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO retention._policy_state (policy) VALUES (policy_name)
    ON CONFLICT (policy) DO UPDATE
    SET waits_from = clock_timestamp(), progress = NULL, problem = NULL, last_outcome = NULL;
EXCEPTION WHEN serialization_failure THEN
    -- Every batch writes that row, so merely trying again would fail until the purge ends.
    RAISE serialization_failure USING
        MESSAGE = format('policy "%s" has purged since this transaction began', policy_name),
        HINT = 'Declare it under READ COMMITTED, or call retention.pause() first.';
END
$$;

CREATE OR REPLACE FUNCTION retention._declare_policy(
    policy_name text, policy_type text, target regclass, arguments jsonb, approval text, path name[],
    author retention._caller
)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    context constant jsonb := retention._begin_declaring(author, path);
    old retention._policy;
    new retention._policy;
    reasons text[];
    affected text[];
    total_before bigint;
    neighbours jsonb;
    detail text;
    hint text;
BEGIN
    new := ROW(
        retention._required(policy_name, 'name', 'Give the policy a name.'), policy_type,
        retention._checked_table(target), target,
        (SELECT jsonb_object_agg(key, value) FROM jsonb_each(arguments) WHERE value <> 'null'),
        NULL, author, context ->> 'search_path', nullif(btrim(approval), ''), clock_timestamp());
    IF length(new.name) > 200 THEN
        RAISE program_limit_exceeded USING MESSAGE = 'name is longer than 200 characters';
    END IF;
    new.arguments := coalesce(new.arguments, '{}');
    new.compiled := retention._compile_policy(new, context);
    SELECT * INTO old FROM retention._policy AS p WHERE p.name = new.name;
    IF (old.type, old.target, old.target_oid, old.compiled, old.author)
        = (new.type, new.target, new.target_oid, new.compiled, new.author) THEN
        UPDATE retention._policy AS p SET search_path = new.search_path
        WHERE p.name = new.name AND p.search_path <> new.search_path;
    ELSE
        reasons := nullif(retention._removes_more(old, new), '{}');
        IF reasons IS NOT NULL THEN
            affected := retention._with_followers(new.name);
            total_before := retention._total_unless_approved(affected, approval);
            PERFORM retention._restart_intervals(array_remove(affected, new.name));
        END IF;
        neighbours := retention._neighbours(target, author);
        DELETE FROM retention._policy AS p WHERE p.name = new.name;
        INSERT INTO retention._policy VALUES (new.*);
        PERFORM retention._start_afresh(new.name);
        PERFORM retention._note_change('policy', new.name,
            CASE WHEN old.name IS NOT NULL THEN retention._policy_record(old) END,
            retention._policy_record(new), approval, reasons);
        PERFORM retention._assert_neighbours_work(target, author, neighbours);
    END IF;
    PERFORM retention._check_policy(new, with_data => true);
    IF total_before IS NOT NULL THEN
        PERFORM retention._refuse_unapproved(format('this declaration of policy "%s"', new.name), reasons,
            retention._planned_total(affected) - total_before);
    END IF;
    IF new.type = 'partition' THEN
        PERFORM retention._create_first_partitions(new);
    END IF;
EXCEPTION WHEN data_exception OR syntax_error_or_access_rule_violation THEN
    -- Raised afresh, so that a mistyped argument is not followed by a page of context.
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    PERFORM retention._refuse(SQLSTATE, SQLERRM, detail, hint);
END
$$;

-- The public functions run as their caller, whose name and search path they pass on.
CREATE OR REPLACE FUNCTION retention.set_delete_policy(
    name text, target regclass, clock text DEFAULT null, keep text DEFAULT null, only_if text DEFAULT null,
    clock_unit text DEFAULT null, time_zone text DEFAULT null, expires_at text DEFAULT null,
    group_by text DEFAULT null, keep_newest integer DEFAULT null, per text DEFAULT null, order_by text DEFAULT null,
    row_keep text DEFAULT null, keep_as_long_as text[] DEFAULT null,
    min_keep text DEFAULT null, max_keep text DEFAULT null,
    min_newest integer DEFAULT null, max_newest integer DEFAULT null, approval text DEFAULT null
)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._declare_policy(name, 'delete', target, pg_catalog.jsonb_build_object(
        'clock', clock, 'keep', keep, 'only_if', only_if, 'clock_unit', clock_unit, 'time_zone', time_zone,
        'expires_at', expires_at, 'group_by', group_by, 'keep_newest', keep_newest, 'per', per, 'order_by', order_by,
        'row_keep', row_keep, 'keep_as_long_as', keep_as_long_as, 'min_keep', min_keep, 'max_keep', max_keep,
        'min_newest', min_newest, 'max_newest', max_newest
    ), approval, pg_catalog.current_schemas(false), current_user)
$$;
COMMENT ON FUNCTION retention.set_delete_policy IS
'Declares when rows of a table are deleted: by age, by their own expiry time, by group or by count. Changes no data.';

CREATE OR REPLACE FUNCTION retention.set_clear_policy(
    name text, target regclass, clock text DEFAULT null, keep text DEFAULT null, columns text[] DEFAULT null,
    set_to jsonb DEFAULT null, stamp text DEFAULT null, anonymize boolean DEFAULT false, only_if text DEFAULT null,
    clock_unit text DEFAULT null, time_zone text DEFAULT null, expires_at text DEFAULT null,
    row_keep text DEFAULT null, keep_as_long_as text[] DEFAULT null,
    min_keep text DEFAULT null, max_keep text DEFAULT null, approval text DEFAULT null
)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._declare_policy(name, 'clear', target, pg_catalog.jsonb_build_object(
        'clock', clock, 'keep', keep, 'columns', columns, 'set_to', set_to, 'stamp', stamp,
        'anonymize', nullif(anonymize, false), 'only_if', only_if, 'clock_unit', clock_unit, 'time_zone', time_zone,
        'expires_at', expires_at, 'row_keep', row_keep, 'keep_as_long_as', keep_as_long_as,
        'min_keep', min_keep, 'max_keep', max_keep
    ), approval, pg_catalog.current_schemas(false), current_user)
$$;
COMMENT ON FUNCTION retention.set_clear_policy IS
'Declares when columns of a table are set to NULL or overwritten. The rows stay. Changes no data.';

CREATE OR REPLACE FUNCTION retention.drop_policy(name text, approval text DEFAULT null)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    old retention._policy;
    dependant text;
    parents text[];
    total_before bigint;
BEGIN
    PERFORM retention._close_gate();
    PERFORM retention._assert_fresh_snapshot();
    PERFORM retention._check_named_policies(ARRAY[name]);
    SELECT * INTO old FROM retention._policy AS p WHERE p.name = drop_policy.name;
    FOR dependant IN SELECT p.name FROM retention._policy AS p WHERE p.compiled -> 'keep_as_long_as' ? old.name LOOP
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('policy "%s" is kept as long as policy "%s"', dependant, old.name),
            HINT = 'Change or drop that one first.';
    END LOOP;
    -- Rows that this policy keeps may be all that keeps their parents.
    parents := ARRAY(
        SELECT p.name FROM retention._policy AS p
        WHERE old.type <> 'clear' AND p.target <> old.target
            AND p.name = ANY (retention._policies_reaching(to_regclass(old.target))));
    total_before := retention._total_unless_approved(parents, approval);
    PERFORM retention._restart_intervals(parents);
    DELETE FROM retention._policy AS p WHERE p.name = old.name;
    DELETE FROM retention._policy_state AS s WHERE s.policy = old.name;
    DELETE FROM retention._pause AS p WHERE p.policy = old.name;
    PERFORM retention._note_change('policy', old.name, retention._policy_record(old), NULL, approval);
    PERFORM retention._assert_frees_nothing(format('dropping policy "%s"', old.name), parents, total_before);
END
$$;
COMMENT ON FUNCTION retention.drop_policy IS 'Forgets a policy. Its audit and history stay.';
