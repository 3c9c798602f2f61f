CREATE OR REPLACE VIEW retention.patterns AS
SELECT
    p.object,
    p.name,
    p.schemas_like,
    p.tables,
    p.shared,
    p.template,
    p.schemas
FROM retention._pattern AS p;
COMMENT ON VIEW retention.patterns IS 'Each pattern of the policy file, and the schemas that it was declared for.';
