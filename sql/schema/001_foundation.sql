DO $$
BEGIN
    -- Whoever owns the schema can replace what is in it.
    IF NOT (SELECT r.rolsuper
            FROM pg_catalog.pg_namespace AS n JOIN pg_catalog.pg_roles AS r ON r.oid = n.nspowner
            WHERE n.nspname = 'retention') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "retention" already exists and belongs to a role that is no superuser',
            HINT = 'Rename that schema, or give it to a superuser.';
    END IF;
END
$$;

-- One definer function for each author lives here. Authors get no USAGE, so they cannot alter it.
CREATE SCHEMA retention_runner;

-- A definer function cannot see who called it. An argument of this type is checked on the caller's
-- side of the call, so it cannot name anyone else.
CREATE DOMAIN retention._caller AS name CHECK (value = current_user);
REVOKE ALL ON TYPE retention._caller FROM public;

-- The last transaction to close the hold gate; see _close_gate(). Snapshots do not hide a sequence.
CREATE SEQUENCE retention._gate MINVALUE -9223372036854775807 START 1;

-- Where the declarations were made. Another place means a restore, a copy or a failover.
CREATE TABLE retention._home (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    database_identity text NOT NULL,
    timeline text NOT NULL
);

-- Only what differs from the defaults in the settings view.
CREATE TABLE retention._setting (
    name text PRIMARY KEY,
    value text NOT NULL
);

SELECT pg_catalog.pg_extension_config_dump('retention._home', '');
SELECT pg_catalog.pg_extension_config_dump('retention._setting', '');

-- Always empty. The key between them is a way to a new snapshot; see _latest_facts().
CREATE UNLOGGED TABLE retention._lookout (pid integer PRIMARY KEY);
CREATE UNLOGGED TABLE retention._lookout_child (pid integer REFERENCES retention._lookout ON DELETE CASCADE);
