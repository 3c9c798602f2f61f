-- Declaring and dropping the rules that say what an erasure does to each table.

CREATE OR REPLACE FUNCTION retention._rule_record(rule retention._erasure_rule)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object('target', rule.target, 'kind', rule.kind, 'action', rule.action, 'author', rule.author)
        || rule.arguments
    WHERE rule.name IS NOT NULL
$$;

-- Returns `new` with its name, its subject and its stored form.
CREATE OR REPLACE FUNCTION retention._compile_erasure_rule(new retention._erasure_rule, context jsonb)
RETURNS retention._erasure_rule
LANGUAGE plpgsql
AS $$
DECLARE
    as_policy constant retention._policy := jsonb_populate_record(NULL::retention._policy, to_jsonb(new));
    set_to jsonb := '{}';
    column_name text;
BEGIN
    FOR column_name IN SELECT retention._replaced_columns(new.arguments -> 'set_to') LOOP
        -- The same text keeps the meaning that it had, whatever the settings of this session.
        set_to[column_name] := retention._compile_replacement(as_policy, context, column_name, (
            SELECT r.compiled -> 'set_to' -> column_name FROM retention._erasure_rule AS r
            WHERE r.target = new.target AND r.kind = new.kind
                AND r.arguments -> 'set_to' -> column_name = new.arguments -> 'set_to' -> column_name LIMIT 1), NULL);
    END LOOP;
    RETURN jsonb_populate_record(new, retention._ask('erasure.compile_rule', jsonb_build_object(
        'facts', retention._facts_of_kind(new.kind, retention._run_parameters(), new.target_oid),
        'reader', new.author, 'table', new.target_oid::bigint,
        'given', jsonb_build_object(
            'action', new.action, 'columns', new.arguments -> 'columns', 'set_to', set_to,
            'reason', new.arguments -> 'reason', 'id', new.arguments -> 'id'))));
END
$$;

-- Stores a rule in the place of the one that followed the same subject, even under a table's former name.
CREATE OR REPLACE FUNCTION retention._store_erasure_rule(rule retention._erasure_rule)
RETURNS void
LANGUAGE sql
AS $$
    DELETE FROM retention._erasure_rule AS r
    WHERE r.name = rule.name OR (r.kind = rule.kind
        AND (r.target = rule.target OR r.target_oid = rule.target_oid AND retention._oids_are_ours())
        AND r.compiled #> '{erasure,subject_sql}' = rule.compiled #> '{erasure,subject_sql}'
        AND (r.subject_target = rule.subject_target OR r.subject_target = r.target AND rule.subject_target = rule.target
            OR to_regclass(r.subject_target) IS NULL));
    INSERT INTO retention._erasure_rule SELECT rule.*;
$$;

-- Returns `new` compiled, or raises if it cannot be declared.
CREATE OR REPLACE FUNCTION retention._rehearse_erasure_rule(new retention._erasure_rule, context jsonb)
RETURNS retention._erasure_rule
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    params jsonb;
    route retention._route;
BEGIN
    PERFORM retention._bound_lock_waits();
    PERFORM retention._begin_rehearsal(new.author);
    new := retention._compile_erasure_rule(new, context);
    IF EXISTS (SELECT FROM retention._policy AS p WHERE p.name = new.name) THEN
        RAISE duplicate_object USING
            MESSAGE = format('a policy has the name "%s", which this rule needs', new.name),
            HINT = 'Declare that policy under another name.';
    END IF;
    PERFORM retention._store_erasure_rule(new);
    params := retention._run_parameters() || jsonb_build_object('erasing', new.kind);
    FOREACH route IN ARRAY retention._routes(new.kind, params) LOOP
        CONTINUE WHEN route.name <> new.name;
        PERFORM retention._check_policy(retention._rule_along(route), params => params) WHERE route.rule IS NOT NULL;
        PERFORM retention._command(route.query -> 'context', 'EXPLAIN ' || (route.query ->> 'statement'))
        WHERE route.query IS NOT NULL;
    END LOOP;
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN new;
END
$$;

CREATE OR REPLACE FUNCTION retention._declare_erasure_rule(
    target regclass, kind text, action text, arguments jsonb, path name[], author retention._caller
)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    context constant jsonb := retention._author_context(author, path);
    given retention._erasure_rule;
    old retention._erasure_rule;
    new retention._erasure_rule;
    version bigint;
BEGIN
    given.target := retention._checked_table(target);
    given.target_oid := target;
    given.kind := retention._known_kind(kind);
    given.action := lower(retention._required(action, 'action', 'Say delete, clear or keep.'));
    given.arguments := jsonb_strip_nulls(arguments);
    given.author := author;
    given.search_path := context ->> 'search_path';
    given.changed_at := clock_timestamp();
    LOOP
        version := retention._declarations_version();
        new := retention._rehearse_erasure_rule(given, context);
        EXIT WHEN retention._close_gate_if_unchanged(version, author);
    END LOOP;
    -- A backup from before the first request must have the key, or requests could not be replayed by digest.
    PERFORM retention._digest_key();
    SELECT * INTO old FROM retention._erasure_rule AS r WHERE r.name = new.name;
    IF to_jsonb(old) - 'changed_at' = to_jsonb(new) - 'changed_at' THEN
        RETURN;
    END IF;
    PERFORM retention._store_erasure_rule(new);
    DELETE FROM retention._policy_state AS s WHERE s.policy = new.name;
    PERFORM retention._note_change('erasure_rule', new.name, retention._rule_record(old), retention._rule_record(new));
END
$$;

CREATE OR REPLACE FUNCTION retention.set_erasure_rule(
    target regclass, kind text, action text, columns text[] DEFAULT null, set_to jsonb DEFAULT null,
    reason text DEFAULT null, id text DEFAULT null
)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._declare_erasure_rule(target, kind, action, pg_catalog.jsonb_build_object(
        'columns', columns, 'set_to', set_to, 'reason', nullif(pg_catalog.btrim(reason), ''), 'id', id
    ), pg_catalog.current_schemas(false), current_user)
$$;
COMMENT ON FUNCTION retention.set_erasure_rule IS
'Says whether erasing a subject of a kind deletes, clears or keeps its rows in a table.';

CREATE OR REPLACE FUNCTION retention._drop_erasure_rule(
    table_name text, subject_kind text, subject_id text, path name[]
)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    names constant text[] := retention._possible_names(table_name, path);
    rules retention._erasure_rule[];
    old retention._erasure_rule;
BEGIN
    PERFORM retention._close_gate_if_unchanged(NULL);
    rules := ARRAY(
        SELECT r FROM retention._erasure_rule AS r
        WHERE r.target = ANY (names) AND lower(r.kind) = lower(btrim(subject_kind))
            AND (subject_id IS NULL OR subject_id IN (r.id, r.arguments ->> 'id'))
        ORDER BY array_position(names, r.target), r.id);
    old := rules[1];
    IF old.name IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('table %s has no erasure rule for kind "%s"%s',
                table_name, subject_kind, ' with the id ' || subject_id),
            HINT = 'See retention.erasure_rules.';
    ELSIF (rules[2]).target = old.target THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('table %s has several erasure rules for kind "%s"', old.target, old.kind),
            HINT = format('Pass id as one of %s.', (
                SELECT string_agg(quote_literal(r.id), ', ') FROM unnest(rules) AS r WHERE r.target = old.target));
    END IF;
    DELETE FROM retention._erasure_rule AS r WHERE r.name = old.name;
    DELETE FROM retention._policy_state AS s WHERE s.policy = old.name;
    PERFORM retention._note_change('erasure_rule', old.name, retention._rule_record(old), NULL);
END
$$;

CREATE OR REPLACE FUNCTION retention.drop_erasure_rule(target text, kind text, id text DEFAULT null)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._drop_erasure_rule(target, kind, id, pg_catalog.current_schemas(false))
$$;
COMMENT ON FUNCTION retention.drop_erasure_rule IS
'Forgets a rule. Requests with rows that it found become incomplete.';
