-- The ids that an erasure is about. They reach a statement as held ids do.

-- As _fits, but the usual spellings are told at sight, which ten thousand ids need.
CREATE OR REPLACE FUNCTION retention._is_value_of(id text, type_name text)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT CASE
        WHEN type_name IN ('text', 'character varying', 'bpchar') THEN true
        WHEN type_name IN ('integer', 'bigint') AND ltrim(id, '0123456789') = ''
            AND length(id) BETWEEN 1 AND CASE type_name WHEN 'integer' THEN 9 ELSE 18 END THEN true
        WHEN type_name = 'uuid'
            AND translate(id, '123456789abcdef', '000000000000000') = '00000000-0000-0000-0000-000000000000' THEN true
        ELSE retention._fits(id, type_name) END
$$;

-- The requests in these parameters that have not been cancelled, each in the spellings that a hold on it would have.
-- Where there is no open request, as for a plan, `given_ids` has the ids, each with a number of its own.
CREATE OR REPLACE FUNCTION retention._requested_spellings(subject_kind text, type_name text, params jsonb)
RETURNS TABLE (request_id bigint, id text)
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    wanted constant int8multirange := params ->> 'requests';
    is_text constant boolean := type_name IN ('text', 'character varying', 'bpchar');
BEGIN
    RETURN QUERY
    WITH request AS (
        -- A cancelled one leaves a NULL, since a walk knows where it is by the places of the others.
        SELECT e.request_id, CASE WHEN e.state <> 'cancelled' THEN e.subject_id END AS subject_id, e.untrimmed_id
        FROM retention._erasure AS e
        WHERE e.request_id >= lower(wanted) AND e.request_id < upper(wanted) AND e.request_id <@ wanted
            AND e.kind = subject_kind
        UNION ALL
        SELECT * FROM jsonb_to_recordset(params -> 'given_ids') AS g (place bigint, subject_id text, untrimmed_id text)
    )
    (SELECT r.request_id, r.subject_id FROM request AS r
     WHERE r.subject_id IS NULL OR retention._is_value_of(r.subject_id, type_name) ORDER BY 1)
    UNION ALL
    SELECT r.request_id, r.untrimmed_id FROM request AS r WHERE is_text AND r.untrimmed_id IS NOT NULL
    UNION ALL
    SELECT r.request_id, unnest(retention._uuid_spellings(r.subject_id)) FROM request AS r WHERE is_text;
END
$$;

-- A UUID that is kept as text may be in either case. NULL for any other id.
CREATE OR REPLACE FUNCTION retention._uuid_spellings(id text)
RETURNS text[]
LANGUAGE sql IMMUTABLE
AS $$
    SELECT CASE WHEN id ~ '^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$' THEN ARRAY[lower(id), upper(id)] END
$$;
