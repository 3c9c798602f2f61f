CREATE TABLE retention._minimum (
    name text PRIMARY KEY,
    target text NOT NULL,
    target_oid oid NOT NULL,
    -- The arguments as they were written, and as the planner reads them.
    arguments jsonb NOT NULL,
    compiled jsonb NOT NULL,
    author name NOT NULL,
    search_path text NOT NULL,
    approval text,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

SELECT pg_catalog.pg_extension_config_dump('retention._minimum', '');
