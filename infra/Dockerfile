# From the checkout: docker build --file infra/Dockerfile --tag rescind:0.2.0 .
# One image for the command, the MLflow and Prefect servers, the worker and Ray's nodes, so that their versions agree.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/*

# The dependencies have a layer of their own, which a change to the code leaves alone.
WORKDIR /opt/rescind
COPY pyproject.toml constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt uv \
    && uv pip install --system --no-cache --compile-bytecode --constraint constraints.txt \
        --requirement pyproject.toml --extra servers
COPY . .
RUN pip install --no-cache-dir --no-deps .

# Rescind sets these for itself, but the servers, the worker and Ray's nodes start without it.
# Given an address, the head of `ray start` would report there that its usage statistics are off.
ENV AWS_EC2_METADATA_DISABLED=true \
    DO_NOT_TRACK=1 \
    DVC_NO_ANALYTICS=1 \
    GX_ANALYTICS_ENABLED=false \
    HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=""

# A new volume takes the owner of the folder that it covers.
# Without ray_bootstrap_config.yaml in its home, Ray's head queries cloud metadata addresses.
RUN useradd --uid 10001 --user-group --create-home rescind \
    && install --directory --owner rescind --group rescind /workspace /home/rescind/.cache \
    && echo '{}' > /home/rescind/ray_bootstrap_config.yaml
USER 10001:10001
WORKDIR /workspace
CMD ["rescind", "--help"]
