#!/bin/sh
# The image's entrypoint runs this once, on a new data directory.
set -eu

psql --no-psqlrc --set ON_ERROR_STOP=1 --username "$POSTGRES_USER" --dbname "$POSTGRES_DB" <<'SQL'
CREATE EXTENSION pg_retention CASCADE;
SELECT current_setting('cron.database_name') AS cron_database \gset
\connect :"cron_database"
CREATE EXTENSION pg_cron;
SQL
