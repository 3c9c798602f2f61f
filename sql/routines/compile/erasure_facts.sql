-- What the planner needs for an erasure. `erasing` in the parameters names the kind.

-- The declared rules of a kind, each in the shape of a policy.
CREATE OR REPLACE FUNCTION retention._rules_in_force(subject_kind text)
RETURNS SETOF retention._policy
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY
    SELECT p.* FROM retention._erasure_rule AS r,
        jsonb_populate_record(NULL::retention._policy, to_jsonb(r) || jsonb_build_object('type', r.action)) AS p
    WHERE r.kind = subject_kind AND NOT retention._is_of_dropped_tenant(r.target, r.target_oid)
    ORDER BY r.name;
END
$$;

-- The planner's class ErasureFact.
CREATE OR REPLACE FUNCTION retention._erasure_facts(tables oid[], params jsonb, oids_are_ours boolean)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF params ->> 'erasing' IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN jsonb_build_object(
        'kind', params -> 'erasing', 'is_plan', (params -> 'is_plan' = 'true') IS TRUE,
        'rules', ARRAY(
            SELECT retention._policy_facts(r, params, oids_are_ours)
            FROM retention._rules_in_force(params ->> 'erasing') AS r
            WHERE to_regclass(r.target) = ANY (tables) OR r.target_oid = ANY (tables)));
END
$$;

-- The tables that removals from `seeds` could touch, those whose rows are found through them, and all their parents.
CREATE OR REPLACE FUNCTION retention._tables_around_erasure(seeds oid[], subject_kind text)
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    links record;
    touched oid[] := ARRAY(SELECT DISTINCT retention._root(s.oid) FROM unnest(seeds) AS s (oid) WHERE s.oid IS NOT NULL);
    pointed_at oid[];
BEGIN
    SELECT array_agg(r.parent) AS parents, array_agg(r.child) AS children,
        array_agg(r.parent) FILTER (WHERE r.owns OR r.removes) AS owners,
        array_agg(r.child) FILTER (WHERE r.owns OR r.removes) AS owned,
        -- Rows that refer to each other go together.
        array_agg(r.parent) FILTER (WHERE r.owns OR r.removes OR r.protects) AS referred,
        array_agg(r.child) FILTER (WHERE r.owns OR r.removes OR r.protects) AS referring
    INTO links FROM retention._relations() AS r;
    -- A key that is unset may imply a rule, which its parent's explains.
    pointed_at := ARRAY(
        SELECT e.parent FROM unnest(links.parents, links.children) AS e (parent, child) WHERE e.child = ANY (touched));
    touched := retention._closure(touched, links.referred, links.referring);
    touched := touched || ARRAY(
        SELECT e.child FROM unnest(links.parents, links.children) AS e (parent, child) WHERE e.parent = ANY (touched));
    touched := touched || ARRAY(
        SELECT retention._root(to_regclass(s.target)) FROM retention._subject AS s
        WHERE s.kind = subject_kind AND to_regclass(s.target) IS NOT NULL
            AND s.compiled -> 'reads' ?| retention._with_descendants(touched)::regclass[]::text[]);
    touched := retention._closure(touched, links.owners, links.owned);
    RETURN retention._with_descendants(retention._closure(touched || pointed_at, links.owned, links.owners));
END
$$;
