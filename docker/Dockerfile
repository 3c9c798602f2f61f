# From the root of the checkout: docker build -f docker/Dockerfile -t pg_retention .
ARG POSTGRES=18
FROM postgres:${POSTGRES}-bookworm

RUN --mount=type=bind,target=/source sh /source/docker/install.sh /source
COPY docker/create-extensions.sh /docker-entrypoint-initdb.d/10-pg_retention.sh

CMD ["postgres", "-c", "shared_preload_libraries=pg_cron", "-c", "cron.host=/var/run/postgresql"]
