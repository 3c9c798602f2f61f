CREATE OR REPLACE VIEW retention.guards AS
SELECT
    s.target,
    s.tables,
    s.complete,
    s.author
FROM retention._guards() AS s;
COMMENT ON VIEW retention.guards IS 'Each guard, the tables with its triggers, and whether those are all at work.';
