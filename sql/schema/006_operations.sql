-- A role has a level if it has USAGE on the level's type. Unlike a row, a privilege follows a
-- renamed role, goes with DROP OWNED, and is restored or not along with all the others.
CREATE DOMAIN retention._level_operator AS boolean;
CREATE DOMAIN retention._level_holder AS boolean;
CREATE DOMAIN retention._level_auditor AS boolean;
CREATE DOMAIN retention._level_trimmer AS boolean;

-- What maintain() remembers beside the state of each policy.
CREATE TABLE retention._scheduler (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    last_tick timestamptz,
    -- When the audit's period was last set, scheduled, resumed or enforced.
    audit_waits_from timestamptz
);

SELECT pg_catalog.pg_extension_config_dump('retention._scheduler', '');
