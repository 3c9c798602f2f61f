-- A function or a view that an expression relies on. A stored expression lists these under "relies_on".
CREATE TYPE retention._definition AS (
    -- function or view
    kind text,
    schema_name text,
    name text,
    argument_types text,
    -- Digests of the definition: as the catalog has it, as PostgreSQL prints it, and with all left out of the
    -- printed text that a dump or another version of PostgreSQL may print differently.
    stored text,
    printed text,
    portable text,
    -- The database and the server's version in which they were taken.
    place text
);
