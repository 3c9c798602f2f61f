-- In the managed form our objects are ordinary ones, and a dump has all of them.

CREATE OR REPLACE FUNCTION retention._is_managed()
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS $$ SELECT true $$;

-- The version, and the schema files that have run. A function, so that a dump without data has it too, and so
-- that any role can read it from the catalog.
CREATE OR REPLACE FUNCTION retention._installed()
RETURNS jsonb
LANGUAGE sql IMMUTABLE
AS $$ SELECT '#include installed'::jsonb $$;

-- The tables and sequences of ours whose contents mean the same in another database.
CREATE OR REPLACE FUNCTION retention._dumped_relations()
RETURNS SETOF regclass
LANGUAGE sql STABLE
AS $$
    SELECT to_regclass(r.name) FROM unnest('{#include dumped}'::text[]) AS r (name) WHERE to_regclass(r.name) IS NOT NULL
$$;

-- The other tables and sequences hold OIDs and transaction ids. After a restore they start anew, as in the extension.
CREATE OR REPLACE FUNCTION retention._forget_undumped()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    stale record;
    has_rows boolean;
BEGIN
    FOR stale IN
        SELECT c.oid::regclass AS rel, s.seqstart FROM pg_class AS c LEFT JOIN pg_sequence AS s ON s.seqrelid = c.oid
        WHERE c.relnamespace = 'retention'::regnamespace AND c.relkind IN ('r', 'S')
            AND c.oid NOT IN (SELECT retention._dumped_relations())
            -- These two are in use by this very call.
            AND c.relname NOT IN ('_reply', '_gate')
    LOOP
        IF stale.seqstart IS NULL THEN
            -- Some that are always empty have a trigger on DELETE.
            EXECUTE format('SELECT EXISTS (SELECT FROM %s)', stale.rel) INTO has_rows;
            CONTINUE WHEN NOT has_rows;
            EXECUTE format('DELETE FROM %s', stale.rel);
        ELSE
            PERFORM setval(stale.rel, stale.seqstart, false);
        END IF;
    END LOOP;
    -- A dump without privileges leaves every routine open to PUBLIC.
    PERFORM retention._revoke_default_privileges();
END
$$;

-- pg_dump writes the privileges of ordinary objects by itself.
CREATE OR REPLACE FUNCTION retention._keep_levels_in_dumps()
RETURNS void
LANGUAGE sql
AS $$ SELECT $$;
