# The S3 server of compose.yaml: conda-forge's build of MinIO, which the tests use too.
FROM mambaorg/micromamba:2.3.2 AS download
RUN micromamba create --yes --prefix /tmp/minio --channel conda-forge minio-server=2025.01.20.14.49.07

FROM debian:bookworm-slim
COPY --from=download /tmp/minio/bin/minio /usr/local/bin/minio
# MinIO takes the folder for a bucket.
RUN useradd --uid 10001 --user-group --create-home minio \
    && install --directory --owner minio --group minio /data /data/rescind
USER 10001:10001
CMD ["minio", "server", "/data"]
