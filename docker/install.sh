#!/bin/sh
# Adds plpython3u, pg_cron, the command and the extension to Debian's PostgreSQL $PG_MAJOR.
set -eu
source=$1

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    "postgresql-plpython3-$PG_MAJOR" "postgresql-$PG_MAJOR-cron" python3-venv
rm -rf /var/lib/apt/lists/*

python3 -m venv /opt/pg-retention
/opt/pg-retention/bin/pip install --no-cache-dir "$source"
ln -s /opt/pg-retention/bin/pg-retention /usr/local/bin/pg-retention
pg-retention install --pg-config "/usr/lib/postgresql/$PG_MAJOR/bin/pg_config"
