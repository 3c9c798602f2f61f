-- Which database this is, and whether the table OIDs that we stored were read in it.

CREATE OR REPLACE FUNCTION retention._database_identity()
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN concat_ws('/', (SELECT system_identifier FROM pg_control_system()),
                     (SELECT oid FROM pg_database WHERE datname = current_database()),
                     'retention._policy'::regclass::oid);
END
$$;

-- Stored OIDs mean nothing in a restored database. Policies with no home are a restore under way.
CREATE OR REPLACE FUNCTION retention._oids_are_ours()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN coalesce(
        (SELECT database_identity = retention._database_identity() FROM retention._home),
        NOT EXISTS (SELECT FROM retention._policy));
END
$$;

-- Every script of pg_dump, and every session of pg_restore, begins by switching these two off.
CREATE OR REPLACE FUNCTION retention._is_restoring()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT NOT current_setting('check_function_bodies')::boolean AND NOT current_setting('row_security')::boolean
$$;
