# From the root of the repository:
#
#     docker build -f docker/Dockerfile -t freshet .
#     docker run -e FRESHET_PASSWORD=secret -p 127.0.0.1:5477:5477 -p 127.0.0.1:8477:8477 \
#         -v freshet:/var/lib/freshet freshet --demo --allow-plaintext

# The builder's C library must be no newer than the base's.
ARG BUILDER=rust:1.95-slim-bookworm
ARG BASE=debian:bookworm-slim
ARG NODE=node:22-bookworm-slim

FROM ${NODE} AS console
WORKDIR /console
COPY console/package.json console/package-lock.json ./
RUN npm ci --no-audit --no-fund --no-update-notifier --ignore-scripts
COPY console .
RUN npm run build

FROM ${BUILDER} AS build
RUN dpkg --status g++ libclang-dev make perl >/dev/null 2>&1 \
    || (apt-get update && apt-get install -y --no-install-recommends g++ libclang-dev make perl)

# Crates and their builds stay in the cache mount, so only the first build compiles RocksDB and DataFusion.
# To use directories of the host's instead, mount them as volumes and name them here, as scripts/image-test does.
ARG CRATES_DIR=/cache/cargo
ARG TARGET_DIR=/cache/target
WORKDIR /src
COPY . .
COPY --from=console /console/dist /console
ENV FRESHET_CONSOLE=/console
RUN --mount=type=cache,id=freshet,target=/cache \
    CARGO_HOME="$CRATES_DIR" CARGO_TARGET_DIR="$TARGET_DIR" cargo build --locked --release --package freshet \
    && install -s "$TARGET_DIR/release/freshet" /usr/local/bin/freshet

FROM ${BASE}
LABEL org.opencontainers.image.title="Freshet" \
      org.opencontainers.image.description="A streaming SQL database that speaks the PostgreSQL protocol" \
      org.opencontainers.image.licenses="Apache-2.0"

RUN groupadd --gid 5477 freshet \
    && useradd --uid 5477 --gid freshet --home-dir /var/lib/freshet --shell /usr/sbin/nologin --no-log-init freshet \
    && install -d -o freshet -g freshet -m 700 /var/lib/freshet \
    && install -d /docker-entrypoint-initdb.d
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY LICENSE /usr/share/doc/freshet/
COPY docker/freshet-entrypoint docker/freshet-health /usr/local/bin/
COPY --from=build /usr/local/bin/freshet /usr/local/bin/

# On this host the server refuses to start without FRESHET_PASSWORD, FRESHET_PASSWORD_FILE or FRESHET_AUTH=trust.
# The data is a level down, so that a volume may be the root of a file system, with its lost+found.
ENV FRESHET_HOST=0.0.0.0 \
    FRESHET_HTTP_PORT=9477 \
    FRESHET_WEB_PORT=8477 \
    FRESHET_DATA_DIR=/var/lib/freshet/data \
    FRESHET_INIT=/docker-entrypoint-initdb.d

USER 5477:5477
WORKDIR /var/lib/freshet
VOLUME /var/lib/freshet
EXPOSE 5477 5490 5491 8477 9092 9477
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m CMD ["freshet-health"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["freshet-entrypoint"]
