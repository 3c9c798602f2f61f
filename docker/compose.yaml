# POSTGRES_PASSWORD=... docker compose -f docker/compose.yaml up --build
name: pg_retention

services:
  postgres:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        POSTGRES: ${POSTGRES:-18}
    command:
      - postgres
      - --shared_preload_libraries=pg_cron
      - --cron.host=/var/run/postgresql
      - --cron.database_name=${POSTGRES_DB:-postgres}
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the role postgres}
      POSTGRES_DB: ${POSTGRES_DB:-postgres}
      # Inside the volume below, whatever the version. It is the default only from 18 on.
      PGDATA: /var/lib/postgresql/${POSTGRES:-18}/docker
      # For psql and pg-retention under `docker compose exec`.
      PGUSER: postgres
      PGDATABASE: ${POSTGRES_DB:-postgres}
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - data:/var/lib/postgresql
    shm_size: 256mb
    healthcheck:
      # Over TCP, since the server that sets up a new data directory listens on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 5s

volumes:
  data:
