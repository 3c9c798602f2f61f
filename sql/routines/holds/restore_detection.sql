-- Telling this database from a restore, a copy, a subscriber or a promoted standby of it.

CREATE OR REPLACE FUNCTION retention._has_moved()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN NOT retention._oids_are_ours()
        OR retention._is_on_new_timeline()
        OR retention._subscription() IS NOT NULL
        OR (retention._is_managed() AND retention._is_at_new_address());
END
$$;

-- A provider's branch can look exactly like its original, but for the address at which the command reaches it.
CREATE OR REPLACE FUNCTION retention._is_at_new_address()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (SELECT NOT bool_and(a.is_accepted) OR NOT bool_or(a.digest = retention._reached_at())
            FROM retention._address AS a) IS TRUE;
END
$$;

-- The first address is accepted. Any other pauses the database, for every connection, until resume() accepts it.
CREATE OR REPLACE FUNCTION retention._note_address()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._reached_at() IS NOT NULL AND retention._has_planner() THEN
        INSERT INTO retention._address SELECT retention._reached_at(), NOT EXISTS (SELECT FROM retention._address)
        WHERE NOT EXISTS (SELECT FROM retention._address AS a WHERE a.digest = retention._reached_at())
        ON CONFLICT DO NOTHING;
    END IF;
EXCEPTION WHEN serialization_failure THEN
    NULL; -- It is there, but newer than our snapshot.
END
$$;

-- A database may have several addresses, such as its pooler's. Those of a copy's original are not among them.
CREATE OR REPLACE FUNCTION retention._accept_address()
RETURNS void
LANGUAGE sql
AS $$
    DELETE FROM retention._address WHERE NOT is_accepted OR NOT retention._oids_are_ours();
    INSERT INTO retention._address SELECT retention._reached_at(), true WHERE retention._reached_at() IS NOT NULL
    ON CONFLICT DO NOTHING
$$;

-- Why nothing may be destroyed under this policy (or, for NULL, under any); NULL if it may.
CREATE OR REPLACE FUNCTION retention._paused_because(policy_name text)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._has_moved() THEN
        RETURN coalesce(
            'this database follows a publisher, through subscription "' || retention._subscription() || '"',
            CASE WHEN retention._oids_are_ours() AND retention._is_at_new_address()
                THEN 'this database was reached at a new address, so it may be a copy in which holds are missing' END,
            'this database was restored, copied or failed over, so holds may be missing');
    END IF;
    RETURN (SELECT p.reason FROM retention._pause AS p WHERE p.policy IS NULL OR p.policy = policy_name
            ORDER BY p.policy NULLS FIRST LIMIT 1);
END
$$;
