FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY proto proto
COPY src src
COPY clients/dashboard/gen clients/dashboard/gen
RUN cargo build --release --locked

FROM debian:bookworm-slim
# The authorities are for providers and PostgreSQL; curl is for the health check.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /data ripieno \
    && install --directory --owner ripieno --group ripieno /data
COPY --from=build /src/target/release/ripieno /usr/local/bin/ripieno
USER 10001:10001

# The server reads ripieno.toml here if there is one, and keeps ripieno.db here unless RIPIENO_DB is set.
WORKDIR /data
VOLUME /data
EXPOSE 7717
# The second form is for a server with TLS, whose certificate will not name the loopback address.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
    CMD curl --fail --silent http://127.0.0.1:7717/readyz \
    || curl --fail --silent --insecure https://127.0.0.1:7717/readyz
ENTRYPOINT ["ripieno"]
# On this address the server refuses to start without RIPIENO_ADMIN_KEY.
CMD ["serve", "--listen", "0.0.0.0:7717"]
