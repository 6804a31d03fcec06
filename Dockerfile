# Build with: docker build -t IMAGE .    It needs about 8 GiB of memory.
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && strip target/release/machinist

FROM debian:trixie-slim
# The roots that AWS's certificates are checked against.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/machinist /usr/local/bin/
# Somewhere that any user can write, for `demo`.
ENV HOME=/tmp
# A number, so that the kubelet can tell that it is not root. Any other user works too.
USER 65532:65532
ENTRYPOINT ["machinist"]
