-- What the ids of a kind are like, as the audit and requests keep them.

CREATE OR REPLACE FUNCTION retention._id_types(subject_kind text)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT array_agg(DISTINCT retention._subject_type(s)) FROM retention._subject AS s WHERE s.kind = subject_kind
$$;

-- One spelling for ids that all these types take for the same, such as 7 and +007.
CREATE OR REPLACE FUNCTION retention._plain_id(id text, types text[])
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    -- In a CASE, PostgreSQL could try each cast while it plans.
    IF types <@ '{smallint, integer, bigint}' AND retention._is_value_of(id, 'bigint') THEN
        RETURN id::bigint::text;
    ELSIF types = '{uuid}' AND retention._is_value_of(id, 'uuid') THEN
        RETURN id::uuid::text;
    END IF;
    RETURN CASE WHEN cardinality(types) = 1 AND types[1] LIKE '%citext' THEN lower(id) ELSE id END;
END
$$;

-- Whether a finished request of this kind gives up its id.
CREATE OR REPLACE FUNCTION retention._is_concealed(subject_kind text)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (SELECT FROM retention._subject AS s WHERE s.kind = subject_kind AND NOT s.audit)
$$;
