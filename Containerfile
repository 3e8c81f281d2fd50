# podman build -t oblique .
# podman run -p 443:443 -p 443:443/udp -v oblique:/var/lib/oblique \
#     --sysctl net.ipv4.ip_unprivileged_port_start=0 oblique oblique-proxy --domain NAME

FROM rust:1.95-bookworm AS build
COPY . /source
WORKDIR /source
RUN cargo install --locked --path . --root /built

FROM debian:bookworm-slim
COPY --from=build /built/bin/ /usr/bin/
RUN install -d -m 700 -o nobody /var/lib/oblique
ENV STATE_DIRECTORY=/var/lib/oblique
VOLUME /var/lib/oblique
USER nobody
EXPOSE 443/tcp 443/udp 853/tcp 853/udp
CMD ["oblique", "demo", "--once"]
