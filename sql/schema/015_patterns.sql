-- A section of a policy file that stands for one declaration in each tenant's schema. The
-- declarations themselves are ordinary ones; this record lets doctor() notice that tenants came or went.
CREATE TABLE retention._pattern (
    object text NOT NULL,
    name text NOT NULL,
    -- A tenant is a schema whose name is LIKE this, and that has all of these tables.
    schemas_like text NOT NULL,
    tables text[] NOT NULL,
    -- The other tables that it names, which all tenants share.
    shared text[] NOT NULL,
    -- The keys of the section that differ from tenant to tenant or identify it, as the file wrote them.
    template jsonb NOT NULL,
    -- The tenants that it was declared for.
    schemas text[] NOT NULL,
    PRIMARY KEY (object, name)
);

SELECT pg_catalog.pg_extension_config_dump('retention._pattern', '');
