SELECT 'CREATE EXTENSION pg_cron' FROM pg_available_extensions
WHERE name = 'pg_cron' \gexec
