-- What the extension does with a superuser's rights.

CREATE OR REPLACE FUNCTION retention._has_event_triggers()
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS $$ SELECT true $$;

-- The role that an author's statements run as.
CREATE OR REPLACE FUNCTION retention._acting_role(author name)
RETURNS name
LANGUAGE sql STABLE
AS $$ SELECT author $$;

-- Makes a new definer function run as this author, and go with the extension.
CREATE OR REPLACE FUNCTION retention._give_function(routine text, author name)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    EXECUTE format('ALTER FUNCTION %1$s OWNER TO %2$I; ALTER FUNCTION %1$s DEPENDS ON EXTENSION pg_retention',
        routine, author);
    -- What an update creates becomes a member, and pg_dump would leave it out.
    IF EXISTS (
        SELECT FROM pg_depend AS d WHERE (d.classid, d.objid, d.deptype) = ('pg_proc'::regclass, routine::regproc, 'e')
    ) THEN
        EXECUTE format('ALTER EXTENSION pg_retention DROP FUNCTION %s', routine);
    END IF;
END
$$;

-- The private names that an operator needs in this form alone.
CREATE OR REPLACE FUNCTION retention._form_access()
RETURNS text[]
LANGUAGE sql IMMUTABLE
AS $$ SELECT '{}'::text[] $$;

CREATE OR REPLACE FUNCTION retention._pin_privileged_settings()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    -- See _refuse_replica_session().
    ALTER FUNCTION retention._as_author SET session_replication_role = origin;
    ALTER FUNCTION retention._look_out SET session_replication_role = origin;
    PERFORM retention._pin_citus_settings();
END
$$;
