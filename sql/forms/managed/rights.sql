-- What the managed form does in place of a superuser. Its routines belong to the role that installed it.

CREATE OR REPLACE FUNCTION retention._has_event_triggers()
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS $$ SELECT false $$;

CREATE OR REPLACE FUNCTION retention._owner()
RETURNS name
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (SELECT pg_get_userbyid(n.nspowner) FROM pg_namespace AS n WHERE n.nspname = 'retention');
END
$$;

-- From PostgreSQL 16 on, a member may lack the right to SET ROLE.
CREATE OR REPLACE FUNCTION retention._can_become(member name, other name)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT pg_has_role(member, other,
        CASE WHEN current_setting('server_version_num')::integer < 160000 THEN 'MEMBER' ELSE 'SET' END)
$$;

-- A reply is SQL that runs as an author, so it is taken only from an operator who could act as each of them
-- anyway. Returns why the connected role is not one; NULL if it is.
CREATE OR REPLACE FUNCTION retention._why_not_trusted()
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF pg_has_role(session_user, retention._owner(), 'USAGE') THEN
        RETURN NULL;
    ELSIF NOT has_type_privilege(session_user, 'retention._level_operator', 'USAGE') THEN
        RETURN 'it is no operator';
    END IF;
    RETURN (
        SELECT format('it lacks the rights of the author "%s"', pg_get_userbyid(p.proowner))
        FROM pg_depend AS d JOIN pg_proc AS p ON (p.tableoid, p.oid) = (d.classid, d.objid)
        WHERE (d.refclassid, d.refobjid) = ('pg_namespace'::regclass, 'retention_runner'::regnamespace)
            AND NOT retention._can_become(session_user, pg_get_userbyid(p.proowner))
        ORDER BY 1 LIMIT 1);
END
$$;

-- The role that an author's statements run as. The owner must be a member of it, and cannot be a member of one
-- of its own members. Such an author has the owner's rights already, and her statements run with those.
CREATE OR REPLACE FUNCTION retention._acting_role(author name)
RETURNS name
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN coalesce((
        SELECT retention._owner() FROM pg_roles AS r
        WHERE r.rolname = author AND retention._can_become(r.rolname, retention._owner())), author);
END
$$;

-- An owner with CREATEROLE may do this by itself, from PostgreSQL 16 on only for the roles that it made.
CREATE OR REPLACE FUNCTION retention._join_author(author name)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    owner constant name := retention._owner();
    statement constant text := format('GRANT %I TO %I', author, owner);
BEGIN
    EXECUTE statement;
    RAISE NOTICE 'role "%" is now a member of "%", so that statements can run as that author', owner, author;
EXCEPTION WHEN insufficient_privilege OR invalid_grant_operation THEN
    RAISE insufficient_privilege USING
        MESSAGE = format('statements cannot run as role "%s", because "%s" is not a member of it', author, owner),
        DETAIL = 'In the managed form, the owner of the schema "retention" must be a member of every author.',
        HINT = format('As a role that may: %s;', statement);
END
$$;

-- Makes a new definer function run as this author.
CREATE OR REPLACE FUNCTION retention._give_function(routine text, author name)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    owner constant name := retention._owner();
BEGIN
    IF NOT (pg_has_role(session_user, owner, 'USAGE') OR retention._can_become(session_user, retention._acting_role(author)))
    THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" lacks the rights of the author "%s"', session_user, author),
            HINT = format('Connect as "%s".', owner);
    ELSIF retention._acting_role(author) = owner THEN
        EXECUTE format('ALTER FUNCTION %s OWNER TO %I', routine, owner);
        RETURN;
    ELSIF NOT (retention._can_become(owner, author) AND pg_has_role(owner, author, 'USAGE')) THEN
        PERFORM retention._join_author(author);
    END IF;
    -- PostgreSQL gives a function only to a role that could have created it.
    EXECUTE format(
        'GRANT CREATE ON SCHEMA retention_runner TO %2$I; ALTER FUNCTION %1$s OWNER TO %2$I; '
        'REVOKE CREATE ON SCHEMA retention_runner FROM %2$I', routine, author);
END
$$;

-- The private names that an operator needs in this form alone.
CREATE OR REPLACE FUNCTION retention._form_access()
RETURNS text[]
LANGUAGE sql IMMUTABLE
AS $$ SELECT '{_answer_question, _store_reply}'::text[] $$;

-- Only a superuser may pin a setting that the server does not know.
CREATE OR REPLACE FUNCTION retention._pin_privileged_settings()
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._pin_citus_settings() FROM pg_settings AS s WHERE s.name = 'citus.enable_ddl_propagation'
$$;
