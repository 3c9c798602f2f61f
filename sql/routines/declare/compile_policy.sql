-- Putting a policy's arguments in their stored form.

CREATE OR REPLACE FUNCTION retention._replaced_columns(set_to jsonb)
RETURNS SETOF text
LANGUAGE plpgsql IMMUTABLE
AS $$
BEGIN
    IF jsonb_typeof(set_to) <> 'object' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'set_to is not a JSON object',
            HINT = 'Map each column to an SQL expression, as in ''{"email": "''''redacted''''"}''.';
    END IF;
    RETURN QUERY SELECT jsonb_object_keys(set_to);
END
$$;

-- The value of a set_to. Where the conversion to its column's type depends on settings, that is part of it.
CREATE OR REPLACE FUNCTION retention._compile_replacement(
    policy retention._policy, context jsonb, column_name text, earlier jsonb, zone text
)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    argument constant text := format('set_to for "%s"', column_name);
    tables constant jsonb := jsonb_build_object('t', policy.target);
    wanted constant text := coalesce(retention._column_expression(policy.target_oid, column_name),
        retention._column_expression(policy.target_oid, lower(column_name))) ->> 'type';
    plain constant jsonb := retention._compile_again(
        context, argument, policy.arguments -> 'set_to' ->> column_name, tables, earlier, zone);
    converted jsonb;
BEGIN
    IF wanted <> plain ->> 'type' AND wanted || (plain ->> 'type') ~ '^(date|time|interval)|(date|zone|interval)$' THEN
        converted := retention._compile_again(
            context, argument, format('CAST(%s AS %s)', plain ->> 'sql', wanted), tables, earlier, zone);
    END IF;
    RETURN CASE WHEN converted -> 'switches' IS NULL THEN plain ELSE converted END;
END
$$;

-- An expression that is written as in `old` keeps the meaning that it had there, unless the approval is a new one.
CREATE OR REPLACE FUNCTION retention._compile_policy(policy retention._policy, old retention._policy, context jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    zone constant text := (
        SELECT retention._zone_name(z.name, 'time_zone') FROM (SELECT policy.arguments ->> 'time_zone') AS z (name)
        WHERE z.name IS NOT NULL);
    settled constant jsonb := CASE WHEN policy.approval IS NULL OR policy.approval = old.approval THEN old.compiled END;
    parsed jsonb := jsonb_build_object('time_zone', zone, 'set_to', '{}'::jsonb);
    argument text;
BEGIN
    context['settings']['TimeZone'] := coalesce(to_jsonb(zone), context #> '{settings,TimeZone}');
    FOREACH argument IN ARRAY '{clock, expires_at, only_if, row_keep}'::text[] LOOP
        parsed[argument] := CASE WHEN policy.arguments ->> argument IS NOT NULL THEN retention._compile_again(
            context, argument, policy.arguments ->> argument, jsonb_build_object('t', policy.target),
            CASE old.arguments -> argument WHEN policy.arguments -> argument THEN settled -> argument END, zone) END;
    END LOOP;
    FOR argument IN SELECT retention._replaced_columns(policy.arguments -> 'set_to') LOOP
        parsed['set_to'][argument] := retention._compile_replacement(policy, context, argument,
            CASE old.arguments -> 'set_to' -> argument WHEN policy.arguments -> 'set_to' -> argument
                THEN settled -> 'set_to' -> argument END, zone);
    END LOOP;
    RETURN retention._ask('declare.compile_policy', jsonb_build_object(
        'name', policy.name, 'type', policy.type, 'arguments', policy.arguments, 'parsed', parsed,
        'table', retention._table_facts(ARRAY[retention._root(policy.target_oid)]) -> 0,
        'policies', retention._compiled_policies()));
END
$$;
