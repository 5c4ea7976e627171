FROM docker.io/library/rust:1-slim-bookworm AS build
# librdkafka is compiled from source, against the system's OpenSSL and Cyrus SASL.
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential libsasl2-dev libssl-dev pkg-config \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# `--build-arg PROFILE=dev` builds sooner and runs slower.
ARG PROFILE=release
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --path . --features kerberos,msk-iam --profile "$PROFILE" --root /out \
    && strip /out/bin/strandline

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates krb5-user libsasl2-2 libsasl2-modules-gssapi-mit libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 strandline \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/strandline \
        --shell /usr/sbin/nologin strandline \
    && install -d /etc/strandline \
    && install -d -o strandline -g strandline /var/lib/strandline
COPY --from=build /out/bin/strandline /usr/local/bin/strandline

ENV STRANDLINE_CONFIG=/etc/strandline/strandline.toml \
    STRANDLINE_STATE_DIR=/var/lib/strandline
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/strandline
EXPOSE 9187
# Asks /healthz at the address in the configuration's [http] section.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["strandline", "health"]
ENTRYPOINT ["strandline"]
CMD ["run"]
