-- Casts to times inside the functions that an expression calls, which the planner cannot see in its text.

-- A function's source, with that of its overloads and of the functions that they name. NULL for one that is built in.
CREATE OR REPLACE FUNCTION retention._function_source(called oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE named (oid, source) AS (
        SELECT f.oid, concat(f.prosrc, pg_get_function_sqlbody(f.oid))
        FROM pg_proc AS given JOIN pg_proc AS f USING (proname, pronamespace)
        WHERE given.oid = called AND given.oid >= 16384
        UNION
        SELECT f.oid, concat(f.prosrc, pg_get_function_sqlbody(f.oid))
        FROM named, regexp_matches(named.source, '(\w+)"?\s*\(', 'g') AS m (word)
        JOIN pg_proc AS f ON f.proname IN (m.word[1]::name, lower(m.word[1])::name) AND f.oid >= 16384
    )
    SELECT string_agg(source, ' ') FROM named
$$;

-- Refuses a policy if one of its expressions, or of its table's subjects and links, calls a function that casts
-- to a time and has no settings stored for that. Either 0.1.0 stored it, or the function has since been replaced.
CREATE OR REPLACE FUNCTION retention._assert_functions_have_settings(policy retention._policy)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    found_in record;
BEGIN
    FOR found_in IN
        SELECT d.owner, f.oid::regproc AS called
        FROM (
            SELECT format('policy "%s"', policy.name), e.stored
            FROM jsonb_path_query(policy.compiled, 'strict $.** ? (@.calls == true)') AS e (stored)
            UNION ALL
            SELECT format('subject "%s" of %s', s.kind, s.target), s.compiled FROM retention._subject AS s
            WHERE s.target = policy.target AND s.compiled -> 'calls' = 'true'
            UNION ALL
            SELECT format('link from %s to %s', l.parent, l.child), l.compiled FROM retention._link AS l
            WHERE policy.target IN (l.parent, l.child) AND l.compiled -> 'calls' = 'true'
        ) AS d (owner, stored)
        CROSS JOIN regexp_matches(d.stored ->> 'sql', '\.(?:"([^"]+)"|(\w+))\(', 'g') AS m (name)
        JOIN pg_proc AS f ON f.proname = coalesce(m.name[1], m.name[2])::name
        WHERE d.stored #> '{declared_under,DateStyle}' IS NULL
            AND strpos(d.stored ->> 'sql', f.oid::regproc::text || '(') > 0
            AND retention._function_source(f.oid) ~* '(::|\mas\s)\s*(date|timestamp(tz)?)\M'
    LOOP
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the %s converts a time, and must be declared again', found_in.owner),
            DETAIL = format('No DateStyle and TimeZone are stored for the cast in function %s.', found_in.called),
            HINT = format('Declare the %s again, from a session in which the function gives the right times.',
                found_in.owner);
    END LOOP;
END
$$;
