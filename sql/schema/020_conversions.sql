-- A conversion to a partitioned table that has begun and not ended. How far it has come is read from the catalog.
CREATE TABLE retention._conversion (
    target text PRIMARY KEY,
    -- The options as they were written, and the policy to be as the planner reads it.
    request jsonb NOT NULL,
    compiled jsonb NOT NULL,
    author name NOT NULL,
    -- How far in the future the newest row was dated.
    seconds_ahead bigint NOT NULL,
    -- Where the first partition ends, once a check constraint says so.
    first_until timestamptz,
    -- The start of the last partition that was made ready; infinity when all are.
    premade_until timestamptz,
    -- The relations whose locks could not be had, latest first. The next try takes them in this order.
    contended text[] NOT NULL DEFAULT '{}'
);

SELECT pg_catalog.pg_extension_config_dump('retention._conversion', '');

-- See Step in the planner.
CREATE TYPE retention._planned_step AS (
    action text,
    lock text,
    description text,
    locks jsonb,
    statements text [],
    first_until timestamptz,
    partitions text [],
    links jsonb
);
