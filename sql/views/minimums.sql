CREATE OR REPLACE VIEW retention.minimums AS
SELECT
    m.name,
    m.target,
    m.arguments ->> 'clock' AS clock,
    m.compiled ->> 'keep' AS keep,
    m.arguments ->> 'only_if' AS only_if,
    array(SELECT jsonb_array_elements_text(m.compiled -> 'clearable')) AS clearable,
    (m.compiled -> 'children')::boolean AS children,
    m.arguments,
    m.approval,
    m.author::text AS author,
    m.changed_at
FROM retention._minimum AS m;
COMMENT ON VIEW retention.minimums IS 'Each minimum period, with all its arguments as they were written.';
