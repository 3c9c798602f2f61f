-- Declaring policies. begin.sql says why each is rehearsed first.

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
            || retention._replacements(old.compiled)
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

CREATE OR REPLACE FUNCTION retention._start_afresh(policy_name text, removes_more boolean)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._wait_after_declaring(policy_name, removes_more);
EXCEPTION WHEN serialization_failure THEN
    -- Every batch writes that row, so merely trying again would fail until the purge ends.
    RAISE serialization_failure USING
        MESSAGE = format('policy "%s" has purged since this transaction began', policy_name),
        HINT = 'Declare it under READ COMMITTED, or call retention.pause() first.';
END
$$;

CREATE OR REPLACE FUNCTION retention._store_policy(policy retention._policy)
RETURNS void
LANGUAGE sql
AS $$
    INSERT INTO retention._policy VALUES (policy.*)
    ON CONFLICT (name) DO UPDATE
    SET (type, target, target_oid, arguments, compiled, author, search_path, approval, changed_at) = (
        policy.type, policy.target, policy.target_oid, policy.arguments, policy.compiled, policy.author,
        policy.search_path, policy.approval, policy.changed_at)
$$;

-- Refuses the stored policy `new`, and says how many more rows it would remove than `old`. The error takes back
-- the writes that are made here.
CREATE OR REPLACE FUNCTION retention._refuse_policy(old retention._policy, new retention._policy, reasons text[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    affected constant text[] := retention._with_followers(new.name);
    total constant bigint := retention._planned_total(affected);
    mended retention._policy := old;
BEGIN
    IF old.name IS NULL THEN
        PERFORM retention._refuse_unapproved(format('this declaration of policy "%s"', new.name), reasons, total);
    END IF;
    -- A rename has stopped the old policy, but the rows that it would have taken are not "more".
    IF old.type = new.type AND (old.target = new.target OR old.target_oid = new.target_oid) THEN
        mended.target := new.target;
        mended.compiled := retention._ask('declare.followed_renames', jsonb_build_object(
            'old', old.compiled, 'new', new.compiled,
            'table', retention._table_facts(ARRAY[retention._root(new.target_oid)]) -> 0));
    END IF;
    IF mended.compiled <> old.compiled THEN
        reasons := reasons || format('a column that it named is gone (the count takes that for a rename; %s in all '
            'would go)', retention._rows(total));
    END IF;
    PERFORM retention._store_policy(mended);
    PERFORM retention._refuse_unapproved(format('this declaration of policy "%s"', new.name), reasons,
        total - retention._planned_total(affected));
END
$$;

-- Compiles `new`, and raises unless it can be declared. `reasons` say why it needed its approval.
CREATE OR REPLACE FUNCTION retention._rehearse_policy(
    old retention._policy, new retention._policy, context jsonb,
    OUT compiled jsonb, OUT is_same boolean, OUT reasons text[], OUT warnings jsonb
)
LANGUAGE plpgsql
AS $$
DECLARE
    neighbours jsonb;
    undercuts text[];
BEGIN
    PERFORM retention._begin_rehearsal(new.author);
    compiled := retention._compile_policy(new, old, context);
    new.compiled := compiled;
    is_same := (old.type, old.target, old.target_oid, old.compiled, old.author)
        IS NOT DISTINCT FROM (new.type, new.target, new.target_oid, new.compiled, new.author);
    IF NOT is_same THEN
        neighbours := retention._neighbours(new.target_oid, new.author);
        undercuts := retention._undercuts(new.target_oid);
        reasons := retention._removes_more(old, new);
        PERFORM retention._store_policy(new);
        reasons := nullif(reasons || retention._new_undercuts(new.target_oid, undercuts), '{}');
        PERFORM retention._assert_neighbours_work(new.target_oid, new.author, neighbours);
    END IF;
    PERFORM retention._check_policy(new, with_data => true);
    PERFORM retention._check_partition_policy(new) WHERE new.type = 'partition';
    IF reasons IS NOT NULL AND new.approval IS NULL THEN
        PERFORM retention._refuse_policy(old, new, reasons);
    END IF;
    warnings := CASE WHEN NOT is_same THEN retention._leftovers(new) || retention._clock_warnings(new) END;
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN;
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
    context constant jsonb := retention._author_context(author, path);
    old retention._policy;
    new retention._policy;
    version bigint;
    rehearsed record;
    detail text;
    hint text;
BEGIN
    PERFORM retention._refuse_expiry_policy(policy_name);
    new := ROW(
        retention._required(policy_name, 'name', 'Give the policy a name.'), policy_type,
        retention._checked_table(target), target,
        (SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(arguments) WHERE value <> 'null'),
        NULL, author, context ->> 'search_path', nullif(btrim(approval), ''), NULL);
    IF length(new.name) > 200 THEN
        RAISE program_limit_exceeded USING MESSAGE = 'name is longer than 200 characters';
    END IF;
    LOOP
        version := retention._declarations_version();
        new.changed_at := clock_timestamp();
        SELECT * INTO old FROM retention._policy AS p WHERE p.name = new.name;
        rehearsed := retention._rehearse_policy(old, new, context);
        new.compiled := rehearsed.compiled;
        EXIT WHEN CASE new.type WHEN 'partition' THEN retention._create_and_close_gate(new, version)
            ELSE retention._close_gate_if_unchanged(version, author) END;
    END LOOP;
    IF rehearsed.is_same THEN
        UPDATE retention._policy AS p SET search_path = new.search_path
        WHERE p.name = new.name AND p.search_path <> new.search_path;
        RETURN;
    END IF;
    new.changed_at := clock_timestamp();
    PERFORM retention._store_policy(new);
    PERFORM retention._start_afresh(new.name, rehearsed.reasons IS NOT NULL);
    PERFORM retention._restart_intervals(array_remove(retention._with_followers(new.name), new.name))
    WHERE rehearsed.reasons IS NOT NULL;
    PERFORM retention._note_change('policy', new.name,
        CASE WHEN old.name IS NOT NULL THEN retention._policy_record(old) END,
        retention._policy_record(new), approval, rehearsed.reasons);
    PERFORM retention._store_warned_stalls(new, rehearsed.warnings);
    PERFORM retention._warn(rehearsed.warnings);
EXCEPTION WHEN data_exception OR syntax_error_or_access_rule_violation THEN
    -- Raised afresh, so that a mistyped argument is not followed by a page of context.
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    PERFORM retention._refuse(SQLSTATE, SQLERRM, detail,
        coalesce(retention._missing_grant(SQLERRM, target, author, policy_type = 'clear'), hint));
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
