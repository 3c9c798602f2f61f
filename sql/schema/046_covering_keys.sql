-- The foreign keys through which holds and minimums reach rows; see routines/holds/covering_keys.sql.
CREATE TABLE retention._covering_key (
    record_id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    -- What passes through it: the holds of a kind, or else the minimums and the table holds of the table `source`.
    kind text,
    source text,
    name text NOT NULL,
    child text NOT NULL,
    parent text NOT NULL,
    column_names text[] NOT NULL,
    -- Whether it must also stay CASCADE or NOT NULL.
    must_own boolean NOT NULL,
    -- A subject that is declared after this one can take its place.
    last_subject bigint NOT NULL,
    -- These follow a rename, and are valid only in the database `home`.
    child_oid oid NOT NULL,
    parent_oid oid NOT NULL,
    column_numbers smallint[] NOT NULL,
    home text NOT NULL
);

SELECT pg_catalog.pg_extension_config_dump('retention._covering_key', '');
