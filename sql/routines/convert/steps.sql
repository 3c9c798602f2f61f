-- Carrying out a conversion, or taking it back, one transaction at a time. Each step is planned afresh from the
-- catalog, so it does not matter where an earlier try ended.

-- Makes the coming partitions ready a few at a time, since each locks the default partition until the commit.
CREATE OR REPLACE FUNCTION retention._premake_some(conversion retention._conversion, locks jsonb, context jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    made record;
BEGIN
    -- A row on its way to the default partition would fail if its own were attached just then.
    PERFORM retention._take_locks(context, locks, conversion.contended, closes_guard_gate => false);
    -- Declaring the policy warns of any that could not be created.
    made := retention._create_missing(retention._conversion_policy(conversion, context), NULL,
        retention._partition_lock_wait() / 5, conversion.premade_until);
    IF made.deferred THEN
        RAISE lock_not_available;
    END IF;
    UPDATE retention._conversion AS c SET premade_until = coalesce(made.resume_after, 'infinity')
    WHERE c.target = conversion.target;
END
$$;

-- Forgets the first partition's bound and finds the newest row again, so that the next step sets a later one.
CREATE OR REPLACE FUNCTION retention._survey_again(conversion retention._conversion, facts jsonb, context jsonb)
RETURNS void
LANGUAGE sql
AS $$
    UPDATE retention._conversion AS c
    SET first_until = NULL, seconds_ahead = retention._seconds_ahead(facts,
        retention._ask('convert.survey', retention._conversion_question(conversion, facts)) ->> 'query', context)
    WHERE c.target = conversion.target
$$;

CREATE OR REPLACE FUNCTION retention._run_conversion_step(
    conversion retention._conversion, step retention._planned_step, facts jsonb, path name[], author retention._caller
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    context constant jsonb := retention._author_context(author, path);
    policy constant retention._policy := retention._conversion_policy(conversion, context);
BEGIN
    CASE step.action
    WHEN 'index' THEN
        NULL; -- Only the caller can run it, outside a transaction.
    WHEN 'bound' THEN
        PERFORM retention._set_bound(conversion, step, context);
    WHEN 'validate' THEN
        PERFORM retention._command(context, step.statements[1]);
    WHEN 'survey' THEN
        PERFORM retention._survey_again(conversion, facts, context);
    WHEN 'swap' THEN
        PERFORM retention._swap_in_parent(conversion, step, facts, context);
    WHEN 'premake' THEN
        PERFORM retention._premake_some(conversion, step.locks, context);
    WHEN 'declare' THEN
        PERFORM retention._execute(NULL::text, context, step.statements[1], returns_rows => false);
        PERFORM retention._declare_policy(
            policy.name, policy.type, policy.target_oid, policy.arguments, policy.approval, path, author);
        PERFORM retention._declare_archive(policy.name, a.schema, a.keep, policy.approval, author)
        FROM retention._archive_to_carry_over(conversion.target) AS a WHERE a.policy IS NOT NULL;
        DELETE FROM retention._conversion AS c WHERE c.target = conversion.target;
    END CASE;
END
$$;

-- Adds, replaces or removes the check constraint. It concerns no guard.
CREATE OR REPLACE FUNCTION retention._set_bound(
    conversion retention._conversion, step retention._planned_step, context jsonb
)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._may_have_guards() THEN
        PERFORM retention._close_gate();
        PERFORM retention._let_guards_follow_ddl(false);
    END IF;
    PERFORM retention._take_locks(context, step.locks, '{}', closes_guard_gate => false);
    PERFORM retention._command(context, array_to_string(step.statements, '; '));
    PERFORM retention._let_guards_follow_ddl(true);
    UPDATE retention._conversion AS c SET first_until = step.first_until WHERE c.target = conversion.target;
END
$$;

-- Does the next step towards a `goal`: "convert" or "abandon".
-- The `outcome` is "done" if none was left, "stepped", "busy" if a lock was not to be had, or "yours" for a
-- `statement` that the caller must run.
CREATE OR REPLACE FUNCTION retention._conversion_step(
    target regclass, goal text, path name[], author retention._caller,
    OUT outcome text, OUT description text, OUT statement text, OUT blockers integer[]
)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    table_name constant text := target::text;
    conversion retention._conversion;
    facts jsonb;
    step retention._planned_step;
    missed text;
BEGIN
    PERFORM retention._assert_may_convert(target, author);
    PERFORM retention._make_runner(author);
    BEGIN
        PERFORM retention._reserve_table(retention._author_context(author, path), table_name::regclass);
        SELECT * INTO conversion FROM retention._conversion AS c WHERE c.target = table_name;
        conversion.target := table_name;
        -- Looked up again, since another session may have swapped the table while we waited.
        facts := retention._conversion_facts(table_name::regclass, conversion.request ->> 'by', author);
        step := retention._next_conversion_step(conversion, facts, goal, retention._author_context(author, path));
        PERFORM retention._run_conversion_step(conversion, step, facts, path, author) WHERE step.action IS NOT NULL;
        outcome := CASE WHEN step.action IS NULL THEN 'done' WHEN step.action = 'index' THEN 'yours' ELSE 'stepped' END;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
        GET STACKED DIAGNOSTICS missed = TABLE_NAME;
        outcome := 'busy';
        blockers := retention._long_lock_holders(array_remove(ARRAY[target, to_regclass(nullif(missed, ''))], NULL));
    END;
    description := step.description;
    statement := CASE outcome WHEN 'yours' THEN step.statements[1] END;
    UPDATE retention._conversion AS c SET contended = missed || array_remove(c.contended, missed)
    WHERE c.target = table_name AND missed <> '';
    DELETE FROM retention._conversion AS c WHERE c.target = table_name AND goal = 'abandon' AND outcome = 'done';
END
$$;

CREATE OR REPLACE FUNCTION retention._next_conversion_step(
    conversion retention._conversion, facts jsonb, goal text, context jsonb
)
RETURNS retention._planned_step
LANGUAGE plpgsql
AS $$
DECLARE
    steps jsonb;
BEGIN
    IF goal = 'abandon' THEN
        steps := retention._ask('convert.undo_steps', jsonb_build_object('table', facts));
    ELSIF goal IS DISTINCT FROM 'convert' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('a conversion has no goal "%s"', goal);
    ELSIF conversion.first_until IS NOT NULL AND retention._has_misfits(facts, context) THEN
        steps := '[{"action": "survey", "description": "A row does not fit the first partition, so find a new end."}]';
    ELSIF conversion.request IS NOT NULL THEN
        steps := retention._ask('convert.plan', retention._conversion_question(conversion, facts)) -> 'steps';
    ELSIF NOT (facts -> 'is_partitioned')::boolean THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the conversion of %s was abandoned', conversion.target),
            HINT = 'Run the command again to begin another.';
    END IF;
    RETURN jsonb_populate_record(NULL::retention._planned_step, steps -> 0);
END
$$;
