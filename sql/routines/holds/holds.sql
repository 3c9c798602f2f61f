-- The holds that are active, and those that still were under these run parameters.
CREATE OR REPLACE FUNCTION retention._binding_holds(params jsonb)
RETURNS SETOF retention._hold
LANGUAGE sql STABLE
AS $$
    SELECT * FROM retention._hold AS h
    WHERE (h.released_at IS NULL
        -- A release that a wrong clock has dated in the future must not bind until then.
        OR h.released_at BETWEEN (params ->> 'released_after')::timestamptz AND clock_timestamp()
        OR h.released_xid >= (params ->> 'released_from_xid')::xid8)
        AND (params ->> 'only_hold' IS NULL OR h.hold_id = (params -> 'only_hold')::bigint)
$$;

-- The held ids of a kind that are values of a type, as their holds spell them.
CREATE OR REPLACE FUNCTION retention._held_spellings(held_kind text, type_name text, params jsonb)
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    uuid_form constant text := '________-____-____-____-____________';
BEGIN
    IF type_name IN ('text', 'character varying', 'bpchar') THEN
        -- A UUID kept as text may be in either case.
        RETURN (
            SELECT coalesce(array_agg(h.subject_id), '{}')
                || array_agg(h.untrimmed_id) FILTER (WHERE h.untrimmed_id IS NOT NULL)
                || array_agg(lower(h.subject_id)) FILTER (WHERE h.subject_id LIKE uuid_form)
                || array_agg(upper(h.subject_id)) FILTER (WHERE h.subject_id LIKE uuid_form)
            FROM retention._binding_holds(params) AS h WHERE h.kind = held_kind);
    END IF;
    RETURN ARRAY(
        SELECT h.subject_id FROM retention._binding_holds(params) AS h
        WHERE h.kind = held_kind
            AND coalesce((h.fits -> type_name)::boolean, retention._fits(h.subject_id, type_name)));
END
$$;

-- The held or requested ids for each {kind, type, field, source} that a statement asks for.
CREATE OR REPLACE FUNCTION retention._held_ids(wanted jsonb, params jsonb)
RETURNS retention._ids[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        SELECT ROW(
            CASE w.field WHEN 'uuids' THEN s.ids::uuid[] END,
            CASE w.field WHEN 'bigints' THEN s.ids::bigint[] END,
            CASE w.field WHEN 'texts' THEN s.ids END)::retention._ids
        FROM jsonb_to_recordset(wanted) AS w (kind text, type text, field text, source text),
            LATERAL (
                SELECT CASE w.source
                    WHEN 'requests' THEN ARRAY(SELECT r.id FROM retention._requested_spellings(w.kind, w.type, params) AS r)
                    ELSE retention._held_spellings(w.kind, w.type, params) END
                OFFSET 0) AS s (ids));
END
$$;

CREATE OR REPLACE FUNCTION retention._add_hold(hold retention._hold, reason text, actor text, category text)
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    known_category constant text := lower(btrim(coalesce(category, 'legal')));
    new_id bigint;
BEGIN
    IF known_category NOT IN ('legal', 'security', 'audit', 'support', 'other') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('there is no hold category "%s"', category),
            HINT = 'The categories are legal, security, audit, support and other.';
    END IF;
    INSERT INTO retention._hold (kind, subject_id, untrimmed_id, fits, target, target_oid, category, reason, placed_by)
    VALUES (
        hold.kind, hold.subject_id, hold.untrimmed_id, hold.fits, hold.target, hold.target_oid, known_category,
        retention._required(reason, 'reason', 'Say why the data must be kept, such as a case number.'),
        retention._required(actor, 'actor', 'Say who is placing the hold.'))
    RETURNING hold_id INTO new_id;
    RETURN new_id;
END
$$;

-- The policies whose rows no hold of this kind can cover. NULL after the first of a series of such holds
-- in one transaction, so that a list of ids gets one warning.
CREATE OR REPLACE FUNCTION retention._unreached_policies(subject_kind text)
RETURNS text[]
LANGUAGE plpgsql
AS $$
DECLARE
    subject retention._subject;
    known_kind text;
    has_moved boolean := false;
    reached oid[] := '{}';
    targets oid[];
    tenants text[] := '{}';
BEGIN
    -- Not read from the holds: under SERIALIZABLE, two calls that both read and add holds can fail each other.
    IF current_setting('pg_retention.last_held_kind', true) = lower(btrim(subject_kind)) THEN
        RETURN NULL;
    END IF;
    PERFORM set_config('pg_retention.last_held_kind', lower(btrim(subject_kind)), true);
    FOR subject IN SELECT * FROM retention._subject AS s WHERE lower(s.kind) = lower(btrim(subject_kind)) LOOP
        known_kind := subject.kind;
        has_moved := has_moved OR to_regclass(subject.target) IS DISTINCT FROM subject.target_oid;
        reached := reached || retention._root(to_regclass(subject.target));
    END LOOP;
    -- Following keys is most of the cost of a hold, so it goes only as far as is needed to find every policy's table.
    targets := ARRAY(SELECT retention._root(to_regclass(p.target)) FROM retention._policy AS p);
    IF targets <@ reached THEN
        RETURN '{}';
    ELSIF has_moved OR retention._has_application_keys() OR retention._inherited_tables() <> '{}'
        OR pg_relation_size('retention._link') + pg_relation_size('retention._archive_table') > 0 THEN
        IF targets <@ retention._with_owned(reached) THEN
            RETURN '{}';
        END IF;
        reached := retention._tables_of_kind(known_kind);
    END IF;
    IF pg_relation_size('retention._pattern') > 0 THEN
        tenants := retention._other_tenants(known_kind);
    END IF;
    RETURN ARRAY(
        SELECT p.name FROM retention._policies_outside(reached) AS p
        WHERE (parse_ident(p.target))[1] <> ALL (tenants) ORDER BY 1);
END
$$;

CREATE OR REPLACE FUNCTION retention._warn_of_unreached(hold_id bigint, policies text[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    most_named constant integer := 10;
BEGIN
    RAISE WARNING USING
        MESSAGE = format('hold %s does not reach %s "%s"%s', hold_id,
            CASE cardinality(policies) WHEN 1 THEN 'policy' ELSE 'policies' END,
            array_to_string(policies[:most_named], '", "'),
            ' and ' || nullif(greatest(cardinality(policies) - most_named, 0), 0) || ' more'),
        DETAIL = 'No subject of this kind, and no key to an owner, tells whose those rows are. They go on expiring.',
        HINT = format('If they can be this subject''s, call retention.set_subject() for their table. '
            'See retention.hold_coverage(%s).', hold_id);
END
$$;

CREATE OR REPLACE FUNCTION retention.place_hold(
    kind text, id text, reason text DEFAULT null, actor text DEFAULT null, category text DEFAULT 'legal'
)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    hold retention._hold;
    types text[];
    unreached text[];
    new_id bigint;
BEGIN
    hold.subject_id := retention._required(id, 'id', 'Give the id of the subject to hold.');
    hold.untrimmed_id := nullif(id, hold.subject_id);
    IF length(id) > retention._longest_id() THEN
        RAISE program_limit_exceeded USING MESSAGE = format('id is longer than %s characters', retention._longest_id());
    END IF;
    PERFORM retention._refuse_hold_on_citus_worker();
    unreached := retention._unreached_policies(kind);
    PERFORM retention._close_gate();
    -- The lock fails on a subject that was dropped after an older snapshot was taken.
    SELECT min(s.kind), array_agg(DISTINCT s.type) INTO hold.kind, types
    FROM (
        SELECT s.kind, retention._subject_type(s) AS type FROM retention._subject AS s
        WHERE lower(s.kind) = lower(btrim(place_hold.kind)) FOR KEY SHARE
    ) AS s;
    IF hold.kind IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('no table has a subject of kind "%s"', kind),
            DETAIL = 'The hold would protect nothing.',
            HINT = coalesce(
                'The kinds are: ' || (SELECT string_agg(DISTINCT s.kind, ', ') FROM retention._subject AS s) || '.',
                'Declare one with retention.set_subject().');
    END IF;
    -- A key column may be of another integer type than the id that it refers to.
    hold.fits := (SELECT jsonb_object_agg(t.name, retention._fits(hold.subject_id, t.name))
        FROM unnest(types || CASE WHEN types && '{integer, bigint}' THEN '{integer, bigint}'::text[] END) AS t (name));
    IF NOT EXISTS (SELECT FROM unnest(types) AS t (name) WHERE (hold.fits -> t.name)::boolean) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('"%s" cannot be the id of a subject of kind "%s"', id, hold.kind),
            DETAIL = 'The hold would protect nothing.',
            HINT = format('Give a value of type %s.', array_to_string(types, ' or '));
    END IF;
    -- While a kind is held, an event trigger remembers its keys before any is dropped.
    IF unreached IS NOT NULL AND retention._has_application_keys() AND (
        retention._has_one_snapshot() OR NOT retention._has_event_triggers() OR retention._held_among(ARRAY[hold.kind]) = '{}'
    ) THEN
        PERFORM retention._remember_keys(ARRAY[hold.kind], '{}');
    END IF;
    new_id := retention._add_hold(hold, reason, actor, category);
    IF unreached <> '{}' THEN
        PERFORM retention._warn_of_unreached(new_id, unreached);
    END IF;
    RETURN new_id;
END
$$;
COMMENT ON FUNCTION retention.place_hold IS
'Keeps every row of one subject, and all that those rows own, until released. Returns the hold''s id.';

CREATE OR REPLACE FUNCTION retention.place_table_hold(
    target regclass, reason text DEFAULT null, actor text DEFAULT null, category text DEFAULT 'legal'
)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    hold retention._hold;
BEGIN
    PERFORM retention._refuse_hold_on_citus_worker();
    hold.target := retention._checked_table(target);
    hold.target_oid := target;
    PERFORM retention._close_gate();
    PERFORM retention._remember_keys('{}', ARRAY[hold.target]);
    RETURN retention._add_hold(hold, reason, actor, category);
END
$$;
COMMENT ON FUNCTION retention.place_table_hold IS
'Keeps every row of one table, and all that those rows own, until released. Returns the hold''s id.';

CREATE OR REPLACE FUNCTION retention.release_hold(hold_id bigint, reason text DEFAULT null, actor text DEFAULT null)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    why constant text := retention._required(reason, 'reason', 'Say why the hold is no longer needed.');
    who constant text := retention._required(actor, 'actor', 'Say who is releasing the hold.');
BEGIN
    PERFORM retention._close_gate();
    UPDATE retention._hold AS h
    SET release_reason = why, released_by = who, released_db_user = session_user,
        released_at = clock_timestamp(), released_xid = pg_current_xact_id()
    WHERE h.hold_id = release_hold.hold_id AND h.released_at IS NULL;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('hold %s %s', hold_id, CASE
                WHEN hold_id IN (SELECT h.hold_id FROM retention._hold AS h) THEN 'was already released'
                ELSE 'does not exist' END),
            HINT = 'See retention.holds.';
    END IF;
END
$$;
COMMENT ON FUNCTION retention.release_hold IS 'Ends one hold. Other holds on the same subject or table stay.';
