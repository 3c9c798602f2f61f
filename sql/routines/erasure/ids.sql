-- The ids in requests: their one spelling, and the digest that outlives them.

-- The kind as its subjects spell it.
CREATE OR REPLACE FUNCTION retention._known_kind(given text)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    known constant text := (SELECT min(s.kind) FROM retention._subject AS s WHERE lower(s.kind) = lower(btrim(given)));
BEGIN
    IF known IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('no table has a subject of kind "%s"', given),
            HINT = coalesce(
                'The kinds are: ' || (SELECT string_agg(DISTINCT s.kind, ', ') FROM retention._subject AS s) || '.',
                'Declare one with retention.set_subject().');
    END IF;
    RETURN known;
END
$$;

-- Whether a subject with one of these types could have the id.
CREATE OR REPLACE FUNCTION retention._is_possible_id(id text, types text[])
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    type_name text;
BEGIN
    FOREACH type_name IN ARRAY types LOOP
        IF retention._is_value_of(id, type_name) THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END
$$;

CREATE OR REPLACE FUNCTION retention._refuse_id(subject_kind text, id text, detail text DEFAULT null)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._refuse('22023', format('"%s" cannot be the id of a subject of kind "%s"', id, subject_kind), detail,
        format('Give a value of type %s.', array_to_string(retention._id_types(subject_kind), ' or ')))
$$;

-- Returns the kind as it was declared. An id that none of its subjects could have is a mistake, not a stranger.
CREATE OR REPLACE FUNCTION retention._checked_subject(kind text, id text)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    known constant text := retention._known_kind(kind);
    trimmed constant text := retention._required(id, 'id', 'Give the id of the subject.');
BEGIN
    IF NOT retention._is_possible_id(trimmed, retention._id_types(known)) THEN
        PERFORM retention._refuse_id(known, id);
    END IF;
    RETURN known;
END
$$;

-- The ids in their order and in their plain spelling. It raises for the first that no subject of the kind could have.
CREATE OR REPLACE FUNCTION retention._checked_ids(subject_kind text, ids text[])
RETURNS TABLE (place bigint, subject_id text, untrimmed_id text)
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    types constant text[] := retention._id_types(subject_kind);
    given text;
    trimmed text;
BEGIN
    place := 0;
    FOREACH given IN ARRAY coalesce(nullif(ids, '{}'), '{NULL}') LOOP
        place := place + 1;
        trimmed := retention._required(given, 'id', 'Give the id of the subject to erase.');
        IF length(given) > retention._longest_id() THEN
            RAISE program_limit_exceeded USING MESSAGE = format('id is longer than %s characters', retention._longest_id());
        ELSIF NOT retention._is_possible_id(trimmed, types) THEN
            PERFORM retention._refuse_id(subject_kind, given, format('It is id number %s.', place));
        END IF;
        subject_id := retention._plain_id(trimmed, types);
        untrimmed_id := nullif(given, trimmed);
        RETURN NEXT;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention.unfit_ids(kind text, ids text[])
RETURNS TABLE (place bigint, problem text)
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT * FROM (
        SELECT i.place, CASE
            WHEN coalesce(trimmed.id, '') = '' THEN 'is empty'
            WHEN length(i.id) > retention._longest_id() THEN format('is longer than %s characters', retention._longest_id())
            WHEN NOT retention._is_possible_id(trimmed.id, k.types)
                THEN 'is no value of type ' || array_to_string(k.types, ' or ') END AS problem
        FROM retention._id_types(retention._known_kind(kind)) AS k (types), unnest(ids) WITH ORDINALITY AS i (id, place),
            retention._trimmed(i.id) AS trimmed (id)
    ) AS judged WHERE judged.problem IS NOT NULL ORDER BY 1
$$;
COMMENT ON FUNCTION retention.unfit_ids IS 'The places in a list of the ids that no subject of a kind could have.';

CREATE OR REPLACE FUNCTION retention._digest_key()
RETURNS bytea
LANGUAGE sql
AS $$
    INSERT INTO retention._erasure_key (key)
    SELECT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
    WHERE NOT EXISTS (SELECT FROM retention._erasure_key) ON CONFLICT DO NOTHING;
    SELECT k.key FROM retention._erasure_key AS k;
$$;

-- The planner computes the same in erasure/looking.py, to find the rows of an id that is no longer stored.
CREATE OR REPLACE FUNCTION retention._id_digest(key bytea, id text)
RETURNS bytea
LANGUAGE sql STABLE
AS $$
    SELECT sha256(key || sha256(key || convert_to(id, getdatabaseencoding())))
$$;

-- Every request that was made for one subject, also those that no longer have its id.
CREATE OR REPLACE FUNCTION retention._erasures_of(subject_kind text, id text)
RETURNS SETOF retention._erasure
LANGUAGE sql STABLE
AS $$
    SELECT e.* FROM retention._erasure_key AS k, retention._erasure AS e
    WHERE e.kind = subject_kind AND e.id_digest IN (
        retention._id_digest(k.key, btrim(id)),
        retention._id_digest(k.key, retention._plain_id(btrim(id), retention._id_types(subject_kind))))
    ORDER BY e.request_id
$$;
