-- The stalls that were found after a policy's last finished purge. They count until its next one, since the rows
-- are still there even if the cause has been mended.
CREATE TABLE retention._found_stall (
    policy text,
    problem text,
    target text NOT NULL,
    fix text,
    found_at timestamptz NOT NULL,
    -- When its rows will be late, if they were not yet.
    late_at timestamptz NOT NULL,
    PRIMARY KEY (policy, problem)
);

-- What the last tick or purge saw in each policy's tables, for connections that cannot ask the planner.
CREATE TABLE retention._last_probe (
    policy text PRIMARY KEY,
    probe retention._probe NOT NULL,
    has_left_rows boolean NOT NULL,
    probed_at timestamptz NOT NULL
);

SELECT pg_catalog.pg_extension_config_dump('retention._found_stall', '');

-- Children that keep late rows. `place` is that of their relation in the planner's list.
CREATE TYPE retention._keeping AS (place integer, rels oid [], tids tid []);
