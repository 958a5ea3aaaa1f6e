FROM rust:1.95-bookworm
COPY --from=golang:1.26-bookworm /usr/local/go /usr/local/go
COPY --from=node:20-bookworm /usr/local /opt/node
ENV PATH=/usr/local/go/bin:/opt/node/bin:$PATH
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rustup component add clippy rustfmt
