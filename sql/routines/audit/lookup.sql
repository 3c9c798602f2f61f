-- All ids that a record names. A row counts once for each of its subjects, in one of these.
CREATE OR REPLACE FUNCTION retention._ids_in(a retention._audit)
RETURNS SETOF retention._subject_ids
LANGUAGE sql IMMUTABLE
ROWS 2
AS $$
    -- The NULL stands for the record's own ids, which would be copied several times if they were put in the array.
    SELECT coalesce(f.kind, a.subject_kind),
        CASE WHEN f.kind IS NULL THEN a.uuid_ids ELSE f.uuid_ids END,
        CASE WHEN f.kind IS NULL THEN a.bigint_ids ELSE f.bigint_ids END,
        CASE WHEN f.kind IS NULL THEN a.text_ids ELSE f.text_ids END,
        CASE WHEN f.kind IS NULL THEN a.counts ELSE f.counts END
    FROM unnest(array_append(a.further, NULL)) AS f WHERE coalesce(f.kind, a.subject_kind) IS NOT NULL
$$;

-- The audit keeps ids that are neither UUIDs nor integers as text. Returns the texts that stand for
-- one of `ids`: for a type such as numeric or citext, that takes a search of the records in the range.
CREATE OR REPLACE FUNCTION retention._spellings(kind text, ids text[], after timestamptz, through timestamptz)
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    spellings text[] := ids;
    other record;
    equal text[];
BEGIN
    FOR other IN
        SELECT DISTINCT s.kind, t.name AS type, retention._type_facts(to_regtype(t.name)) ->> 'operators' AS operators
        FROM retention._subject AS s, retention._subject_type(s) AS t (name)
        WHERE s.kind = coalesce(_spellings.kind, s.kind) AND retention._is_plain_type(t.name)
            -- An enum has one spelling, and an owner who could give it a cast.
            AND (SELECT y.typtype <> 'e' FROM pg_type AS y WHERE y.oid = to_regtype(t.name))
            AND t.name NOT IN ('uuid', 'smallint', 'integer', 'bigint', 'text', 'character varying')
    LOOP
        EXECUTE format($query$
            SELECT array_agg(packed.id)
            FROM (SELECT DISTINCT unnest(i.text_ids) FROM retention._audit AS a, retention._ids_in(a) AS i
                  WHERE i.kind = $1 AND a.purged_at > $3 AND a.purged_at <= $4) AS packed (id)
            WHERE CASE WHEN retention._fits(packed.id, %1$L) THEN packed.id::%1$s OPERATOR(%2$s.=) ANY (
                SELECT CASE WHEN retention._fits(id, %1$L) THEN id::%1$s END FROM unnest($2) AS id) END
        $query$, other.type, other.operators) INTO equal USING other.kind, ids, after, through;
        spellings := spellings || equal;
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT unnest(spellings));
END
$$;

CREATE OR REPLACE FUNCTION retention._audit_cutoff(keep text)
RETURNS timestamptz
LANGUAGE sql STABLE
AS $$
    SELECT (now() AT TIME ZONE 'UTC' - keep::interval) AT TIME ZONE 'UTC'
$$;
