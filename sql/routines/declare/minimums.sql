-- Declaring and dropping minimums: how long rows must stay, whatever would remove them.

CREATE OR REPLACE FUNCTION retention._minimum_record(minimum retention._minimum)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object('target', minimum.target, 'author', minimum.author) || minimum.arguments
    WHERE minimum.name IS NOT NULL
$$;

-- A minimum's clock, period and filter are read as those of a delete policy are.
CREATE OR REPLACE FUNCTION retention._minimum_as_policy(minimum retention._minimum)
RETURNS retention._policy
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_populate_record(NULL::retention._policy, to_jsonb(minimum) || jsonb_build_object(
        'name', '', 'type', 'delete', 'arguments', minimum.arguments - '{clearable, children}'::text[]))
$$;

-- Compiles `new`, and raises unless it can be declared. `reasons` say why it needed its approval.
CREATE OR REPLACE FUNCTION retention._rehearse_minimum(
    old retention._minimum, new retention._minimum, context jsonb, OUT compiled jsonb, OUT reasons text[]
)
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    neighbours constant jsonb := retention._neighbours(new.target_oid, new.author);
    query jsonb;
BEGIN
    PERFORM retention._bound_lock_waits();
    PERFORM retention._begin_rehearsal(new.author);
    compiled := retention._ask('minimums.compile_minimum', jsonb_build_object(
        'timing', retention._compile_policy(
            retention._minimum_as_policy(new), retention._minimum_as_policy(old), context),
        'clearable', coalesce(new.arguments -> 'clearable', '[]'),
        'children', coalesce(new.arguments -> 'children', 'true'),
        'table', retention._table_facts(ARRAY[retention._root(new.target_oid)]) -> 0));
    new.compiled := compiled;
    reasons := CASE
        WHEN old.name IS NULL THEN NULL
        WHEN old.target <> new.target AND old.target_oid <> new.target_oid THEN '{"its table has changed"}'
        ELSE nullif(ARRAY(SELECT jsonb_array_elements_text(retention._ask(
            'minimums.keeps_less', jsonb_build_object('old', old.compiled, 'new', compiled))))
            || retention._replacements(old.compiled), '{}') END;
    IF reasons IS NOT NULL AND new.approval IS NULL THEN
        PERFORM retention._refuse_weaker_minimum(old, new, reasons);
    END IF;
    PERFORM retention._store_minimum(new);
    query := retention._ask('minimums.sample_query', retention._read_by(new.author, new.target_oid, '{}'));
    PERFORM retention._command(query -> 'context', 'EXPLAIN ' || (query ->> 'statement'));
    PERFORM retention._assert_neighbours_work(new.target_oid, new.author, neighbours);
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN;
END
$$;

CREATE OR REPLACE FUNCTION retention._store_minimum(minimum retention._minimum)
RETURNS void
LANGUAGE sql
AS $$
    DELETE FROM retention._minimum AS m WHERE m.name = minimum.name;
    INSERT INTO retention._minimum SELECT minimum.* WHERE minimum.compiled IS NOT NULL;
$$;

-- The policies that could remove or change a row that a minimum on this table keeps.
CREATE OR REPLACE FUNCTION retention._policies_under_minimum(target oid)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT array_agg(p.name) FROM retention._policy AS p
    WHERE retention._tables_around(to_regclass(p.target)) && retention._family(_policies_under_minimum.target)
$$;

-- Says how many more rows would go with `new` in the place of `old`, or with none if `new` is not compiled.
-- The error takes back the write that is made here.
CREATE OR REPLACE FUNCTION retention._refuse_weaker_minimum(
    old retention._minimum, new retention._minimum, reasons text[]
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    policies constant text[] := retention._policies_under_minimum(to_regclass(old.target));
    total_before constant bigint := (SELECT retention._planned_total(policies) WHERE policies IS NOT NULL);
BEGIN
    PERFORM retention._store_minimum(new);
    PERFORM retention._refuse_unapproved(format('weakening minimum "%s"', old.name), reasons,
        coalesce((SELECT retention._planned_total(policies) - total_before WHERE policies IS NOT NULL), 0));
END
$$;

CREATE OR REPLACE FUNCTION retention._declare_minimum(
    minimum_name text, target regclass, arguments jsonb, approval text, path name[], author retention._caller
)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    context constant jsonb := retention._author_context(author, path);
    old retention._minimum;
    new retention._minimum := ROW(
        retention._required(minimum_name, 'name', 'Give the minimum a name.'), retention._checked_table(target), target,
        jsonb_strip_nulls(arguments), NULL, author, context ->> 'search_path', nullif(btrim(approval), ''), NULL);
    version bigint;
    rehearsed record;
BEGIN
    IF length(new.name) > 200 THEN
        RAISE program_limit_exceeded USING MESSAGE = 'name is longer than 200 characters';
    END IF;
    PERFORM retention._required(arguments ->> 'clock', 'clock', 'Give the column that the period counts from.');
    PERFORM retention._required(arguments ->> 'keep', 'keep', 'Give the period, such as ''7 years''.');
    LOOP
        version := retention._declarations_version();
        new.changed_at := clock_timestamp();
        SELECT * INTO old FROM retention._minimum AS m WHERE m.name = new.name;
        rehearsed := retention._rehearse_minimum(old, new, context);
        EXIT WHEN retention._close_gate_if_unchanged(version, author);
    END LOOP;
    new.compiled := rehearsed.compiled;
    IF (old.target, old.target_oid, old.compiled, old.author, old.search_path)
        = (new.target, new.target_oid, new.compiled, new.author, new.search_path) THEN
        RETURN;
    END IF;
    PERFORM retention._store_minimum(new);
    PERFORM retention._restart_intervals(retention._policies_under_minimum(to_regclass(old.target)))
    WHERE rehearsed.reasons IS NOT NULL;
    PERFORM retention._note_change('minimum', new.name, retention._minimum_record(old), retention._minimum_record(new),
        approval, rehearsed.reasons);
END
$$;

CREATE OR REPLACE FUNCTION retention.set_minimum(
    name text, target regclass, clock text DEFAULT null, keep text DEFAULT null, only_if text DEFAULT null,
    clock_unit text DEFAULT null, time_zone text DEFAULT null, clearable text[] DEFAULT null,
    children boolean DEFAULT true, approval text DEFAULT null
)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._declare_minimum(name, target, pg_catalog.jsonb_build_object(
        'clock', clock, 'keep', keep, 'only_if', only_if, 'clock_unit', clock_unit, 'time_zone', time_zone,
        'clearable', clearable, 'children', nullif(children, true)
    ), approval, pg_catalog.current_schemas(false), current_user)
$$;
COMMENT ON FUNCTION retention.set_minimum IS
'Keeps the rows of a table, and all that they own, for at least a period: against every policy, link and erasure.';

CREATE OR REPLACE FUNCTION retention.drop_minimum(name text, approval text DEFAULT null)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    reasons constant text[] := '{"it is dropped"}';
    old retention._minimum;
    nothing retention._minimum;
BEGIN
    IF coalesce(btrim(approval), '') <> '' THEN
        PERFORM retention._close_gate_if_unchanged(NULL);
    END IF;
    SELECT * INTO old FROM retention._minimum AS m WHERE m.name = drop_minimum.name;
    nothing.name := old.name;
    IF old.name IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('minimum "%s" does not exist', name), HINT = 'See retention.minimums.';
    ELSIF coalesce(btrim(approval), '') = '' THEN
        PERFORM retention._refuse_weaker_minimum(old, nothing, reasons);
    END IF;
    PERFORM retention._store_minimum(nothing);
    PERFORM retention._restart_intervals(retention._policies_under_minimum(to_regclass(old.target)));
    PERFORM retention._note_change('minimum', old.name, retention._minimum_record(old), NULL, approval, reasons);
END
$$;
COMMENT ON FUNCTION retention.drop_minimum IS 'Forgets a minimum. That needs an approval.';
