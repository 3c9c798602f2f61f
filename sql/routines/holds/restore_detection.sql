-- Telling this database from a restore, a copy, a subscriber or a promoted standby of it.

CREATE OR REPLACE FUNCTION retention._has_moved()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN NOT retention._oids_are_ours()
        OR EXISTS (SELECT FROM retention._home WHERE timeline <> retention._timeline())
        OR retention._subscription() IS NOT NULL;
END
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
            'this database was restored, copied or failed over, so holds may be missing');
    END IF;
    RETURN (SELECT p.reason FROM retention._pause AS p WHERE p.policy IS NULL OR p.policy = policy_name
            ORDER BY p.policy NULLS FIRST LIMIT 1);
END
$$;
