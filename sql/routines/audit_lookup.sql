-- An id as a value of the types that the audit packs; NULL if it is none.
CREATE OR REPLACE FUNCTION retention._as_uuid(id text)
RETURNS uuid
LANGUAGE sql IMMUTABLE
AS $$
    SELECT substring(translate(btrim(id), '-{}', '') FROM '^[0-9a-fA-F]{32}$')::uuid
$$;

CREATE OR REPLACE FUNCTION retention._as_bigint(id text)
RETURNS bigint
LANGUAGE sql IMMUTABLE
AS $$
    SELECT CASE WHEN substring(btrim(id) FROM '^[-+]?0*[0-9]{1,19}$')::numeric BETWEEN -9223372036854775808 AND 9223372036854775807
        THEN btrim(id)::bigint END
$$;
