CREATE OR REPLACE VIEW retention.settings AS
SELECT
    d.name,
    coalesce(s.value, d.value) AS value,
    d.value AS default_value,
    d.description
FROM retention._default_settings() AS d
LEFT JOIN retention._setting AS s ON d.name = s.name
ORDER BY d.name;
COMMENT ON VIEW retention.settings IS 'Each setting of retention.configure(), with its value and its default.';
