# From the repository's root: docker build -f user/packaging/deploy/Dockerfile -t memscope-bpf .
FROM debian:12 AS build
WORKDIR /src
COPY . .
RUN user/packaging/packages install base build \
 && apt-get install -y --no-install-recommends libbz2-dev liblzma-dev libzstd-dev \
 && make -j"$(nproc)" BUILD=/out STATIC=1 /out/memscope-bpf \
 && strip /out/memscope-bpf

# NVIDIA's runtime adds NVML to the container, and that needs glibc. This reserves no GPU.
FROM debian:12-slim
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility
COPY --from=build /out/memscope-bpf /memscope-bpf
EXPOSE 9477
ENTRYPOINT ["/memscope-bpf"]
CMD ["agent"]
