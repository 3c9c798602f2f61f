-- Checking that a table can be converted, and saying how.

CREATE OR REPLACE FUNCTION retention._assert_may_convert(rel regclass, author name)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM retention._checked_table(rel);
    IF NOT pg_has_role(author, (SELECT c.relowner FROM pg_class AS c WHERE c.oid = rel), 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('must be owner of table %s', rel),
            DETAIL = 'A conversion runs with the rights of the role that asks for it.',
            HINT = 'Connect as its owner, or as a member of that role.';
    ELSIF retention._has_one_snapshot() THEN
        RAISE invalid_transaction_state USING
            MESSAGE = 'a conversion must run under READ COMMITTED',
            DETAIL = 'An older snapshot could miss a hold or a view.';
    END IF;
END
$$;

-- The policy that a conversion ends by declaring.
CREATE OR REPLACE FUNCTION retention._conversion_policy(conversion retention._conversion, context jsonb)
RETURNS retention._policy
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_populate_record(NULL::retention._policy, jsonb_build_object(
        'name', conversion.request -> 'policy', 'type', 'partition', 'target', conversion.target,
        'target_oid', conversion.target::regclass::oid, 'compiled', conversion.compiled, 'author', context -> 'role',
        'search_path', context -> 'search_path', 'approval', conversion.request -> 'approval', 'changed_at', now(),
        'arguments', jsonb_strip_nulls(jsonb_build_object(
            'clock', conversion.request -> 'by', 'keep', conversion.request -> 'keep',
            'every', conversion.request -> 'every', 'premake', conversion.request -> 'premake',
            'clock_unit', conversion.request -> 'clock_unit', 'time_zone', conversion.request -> 'time_zone',
            'exact', true))))
$$;

-- The request with its defaults, and with the column's name as it is stored.
CREATE OR REPLACE FUNCTION retention._complete_request(rel regclass, request jsonb)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    given constant text := retention._required(request ->> 'by', '--by', 'Name the column that says how old a row is.');
    clock constant text := coalesce(
        retention._column_expression(rel, given), retention._column_expression(rel, lower(given))) ->> 'column';
    table_name constant text := (SELECT c.relname FROM pg_class AS c WHERE c.oid = rel);
    policy_name constant text := coalesce(btrim(request ->> 'policy'), (
        SELECT n.name FROM unnest(ARRAY[table_name, table_name || '_partitions', rel::text]) WITH ORDINALITY
            AS n (name, place)
        WHERE NOT EXISTS (SELECT FROM retention._history AS h WHERE h.object = 'policy' AND h.name = n.name)
        ORDER BY n.place LIMIT 1), table_name);
BEGIN
    IF clock IS NULL THEN
        RAISE undefined_column USING
            MESSAGE = format('table %s has no column "%s"', rel, given),
            HINT = coalesce(
                (SELECT 'Did you mean "' || l.clock || '"?' FROM retention._likely_clocks(ARRAY[rel::oid]) AS l),
                'Name one column.');
    END IF;
    RETURN jsonb_build_object(
        'every', '1 month', 'premake', 5, 'clock_unit', NULL, 'time_zone', NULL, 'widen_keys', '[]'::jsonb,
        'drop_keys', '[]'::jsonb
    ) || jsonb_strip_nulls(request) || jsonb_build_object(
        'by', clock, 'policy', retention._required(policy_name, '--policy', 'Give the policy a name.'),
        'keep', retention._required(request ->> 'keep', '--keep', 'Say how long rows are kept, as in ''90 days''.'),
        'approval', nullif(btrim(request ->> 'approval'), ''));
END
$$;

-- The archive that the new policy takes over from a delete policy on the table. Of several, the most lasting.
CREATE OR REPLACE FUNCTION retention._archive_to_carry_over(table_name text)
RETURNS retention._archive
LANGUAGE sql STABLE
AS $$
    SELECT a FROM retention._archive AS a JOIN retention._policy AS p ON p.name = a.policy
    WHERE p.target = table_name AND p.type = 'delete' ORDER BY a.keep::interval DESC NULLS FIRST, p.name LIMIT 1
$$;

-- The planner's arguments.
CREATE OR REPLACE FUNCTION retention._conversion_question(conversion retention._conversion, facts jsonb)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT jsonb_build_object('table', facts, 'request', conversion.request, 'policy', conversion.compiled,
        'progress', jsonb_build_object(
            'now', retention._microseconds(clock_timestamp()), 'seconds_ahead', conversion.seconds_ahead,
            'first_until', retention._microseconds(conversion.first_until),
            'is_premade', conversion.premade_until IS NOT DISTINCT FROM 'infinity',
            'archive', (retention._archive_to_carry_over(conversion.target)).schema,
            'other_policies', ARRAY(
                SELECT p.name FROM retention._policy AS p WHERE p.target = conversion.target AND p.type = 'delete'
                    ORDER BY 1)))
$$;

-- Raises whatever declaring the policy would, before the table is touched. An exact partition policy removes the
-- same rows as a delete policy, which can be tried on the table as it is.
CREATE OR REPLACE FUNCTION retention._rehearse_conversion(policy retention._policy, context jsonb, reads_zone boolean)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    archive constant retention._archive := retention._archive_to_carry_over(policy.target);
BEGIN
    PERFORM retention._provide_archive_schema(archive.schema, policy.author, policy)
    WHERE to_regnamespace(quote_ident(archive.schema)) IS NOT NULL;
    IF EXISTS (SELECT FROM retention._policy AS p WHERE p.name = policy.name) THEN
        RAISE duplicate_object USING
            MESSAGE = format('policy "%s" already exists', policy.name),
            HINT = 'Give the new policy another name, with --policy.';
    ELSIF length(policy.name) > 200 THEN
        RAISE program_limit_exceeded USING MESSAGE = 'the name of the policy is longer than 200 characters';
    END IF;
    policy.type := 'delete';
    policy.arguments := policy.arguments - '{every, premake, exact}'::text[]
        - CASE WHEN reads_zone THEN '' ELSE 'time_zone' END;
    PERFORM retention._rehearse_policy(NULL, policy, context);
END
$$;

-- A table that is partitioned already is either in the last steps of a conversion, or done, or none of ours.
CREATE OR REPLACE FUNCTION retention._is_converted(conversion retention._conversion, context jsonb)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    wanted constant retention._policy := retention._conversion_policy(conversion, context);
    declared retention._policy;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_partitioned_table AS p WHERE p.partrelid = wanted.target_oid) THEN
        RETURN false;
    END IF;
    SELECT * INTO declared FROM retention._policy AS p WHERE p.type = 'partition' AND p.target = conversion.target;
    IF declared.arguments = wanted.arguments THEN
        RETURN true;
    ELSIF FOUND OR NOT EXISTS (
        SELECT FROM retention._conversion AS c WHERE c.target = conversion.target
            AND c.request -> 'by' = conversion.request -> 'by'
    ) THEN
        RAISE wrong_object_type USING
            MESSAGE = format('table %s is partitioned already', conversion.target),
            HINT = 'Declare or change its policy with retention.set_partition_policy().';
    END IF;
    RETURN false;
END
$$;

-- How far in the future the newest row is dated. Refuses a table with a row that no first partition can take.
CREATE OR REPLACE FUNCTION retention._seconds_ahead(facts jsonb, query text, context jsonb)
RETURNS bigint
LANGUAGE sql
AS $$
    SELECT retention._ask('convert.seconds_ahead', jsonb_build_object(
        'table', facts, 'found', (SELECT retention._query(NULL::jsonb, context, query))))::bigint
$$;

-- Returns the steps that are left and what they change, or raises what stands in the way. With `begins` it also
-- records the conversion, for _conversion_step() to carry out.
CREATE OR REPLACE FUNCTION retention._plan_conversion(
    target regclass, request jsonb, begins boolean, path name[], author retention._caller
)
RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    context constant jsonb := retention._author_context(author, path);
    conversion retention._conversion;
    facts jsonb;
    survey record;
    plan jsonb;
BEGIN
    PERFORM retention._assert_may_convert(target, author);
    PERFORM retention._assert_declarations_are_home();
    SELECT * INTO conversion FROM retention._conversion AS c WHERE c.target = _plan_conversion.target::text;
    request := retention._complete_request(target, request);
    IF request IS DISTINCT FROM conversion.request THEN
        conversion := ROW(target::text, request, NULL, author, 0, NULL, NULL, '{}');
    END IF;
    conversion.author := author;
    IF retention._is_converted(conversion, context) THEN
        DELETE FROM retention._conversion AS c WHERE c.target = conversion.target AND begins;
        RETURN jsonb_build_object('target', conversion.target, 'policy', NULL, 'steps', '[]'::jsonb, 'changes',
            '[]'::jsonb);
    END IF;
    PERFORM retention._make_runner(author);
    conversion.compiled := retention._compile_policy(retention._conversion_policy(conversion, context), NULL, context);
    facts := retention._conversion_facts(target, request ->> 'by', author);
    SELECT * INTO survey FROM jsonb_to_record(retention._ask(
        'convert.survey', retention._conversion_question(conversion, facts))) AS (query text, reads_zone boolean);
    PERFORM retention._rehearse_conversion(retention._conversion_policy(conversion, context), context,
        survey.reads_zone);
    IF survey.query IS NOT NULL THEN
        conversion.seconds_ahead := retention._seconds_ahead(facts, survey.query, context);
    END IF;
    plan := retention._ask('convert.plan', retention._conversion_question(conversion, facts));
    IF begins IS NOT TRUE THEN
        RAISE SQLSTATE '@rolled_back@';
    END IF;
    DELETE FROM retention._conversion AS c WHERE c.target = conversion.target OR to_regclass(c.target) IS NULL;
    INSERT INTO retention._conversion VALUES (conversion.*);
    RETURN plan;
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN plan;
END
$$;

-- Declarations are rebound by OID, which means nothing in a restored database until resume() has been called.
CREATE OR REPLACE FUNCTION retention._assert_declarations_are_home()
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._has_moved() THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot convert a table now: %s', retention._paused_because(NULL)),
            HINT = 'Place any holds that are missing, then call retention.resume().';
    END IF;
END
$$;
