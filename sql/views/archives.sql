CREATE OR REPLACE VIEW retention.archives AS
SELECT
    a.policy,
    a.source,
    a.action,
    a.archive,
    a.schema,
    a.keep,
    a.is_active,
    a.estimated_rows,
    a.bytes
FROM retention._archives() AS a;
COMMENT ON VIEW retention.archives IS
'Each table of copies: whose it is, of what, how long it keeps them, and its size.';
