# The last stage is the server. Those of the example agents are for compose.yaml.

FROM python:3.11-slim-bookworm AS python-agents
COPY clients/python /src/clients/python
RUN pip install --no-cache-dir /src/clients/python
COPY examples /src/examples
WORKDIR /src
USER 10001:10001
ENTRYPOINT ["python", "-m", "examples"]

FROM golang:1.26-bookworm AS go-build
COPY clients/go /src/clients/go
COPY examples /src/examples
RUN CGO_ENABLED=0 go build -C /src/examples -o /agents .

FROM scratch AS go-agents
COPY --from=go-build /agents /agents
USER 10001:10001
ENTRYPOINT ["/agents"]

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY proto proto
COPY crates crates
COPY src src
COPY benches/floor.rs benches/
COPY clients/dashboard/gen clients/dashboard/gen
RUN cargo build --release --locked

FROM debian:bookworm-slim AS server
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
