# Rescind with its servers on one machine. See docs/deployment/containers.md.
name: rescind

x-confined: &confined
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-image: &image
  <<: *confined
  image: rescind:0.2.0
  # It is built here. A registry's image of this name would be a stranger's.
  pull_policy: never

x-s3-client: &s3-client
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_DEFAULT_REGION: us-east-1
  AWS_ACCESS_KEY_ID: rescind
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?}

x-credentials: &credentials
  <<: *s3-client
  PGPASSWORD: ${LEDGER_DATABASE_PASSWORD:?}
  MLFLOW_TRACKING_USERNAME: rescind
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?}
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: rescind:${PREFECT_PASSWORD:?}

x-rescind: &rescind
  <<: *image
  environment: *credentials
  volumes:
    - workspace:/workspace
    - models:/home/rescind/.cache
  # For Ray's object store. Docker's default is 64 MB.
  shm_size: 4gb
  depends_on: &servers
    postgres: {condition: service_healthy}
    s3: {condition: service_healthy}
    mlflow: {condition: service_healthy}
    prefect: {condition: service_healthy}

x-patiently: &patiently
  interval: 10s
  timeout: 10s
  start_period: 3m

services:
  postgres:
    image: postgres:15-bookworm
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
      LEDGER_DATABASE_PASSWORD: ${LEDGER_DATABASE_PASSWORD:?}
      MLFLOW_DATABASE_PASSWORD: ${MLFLOW_DATABASE_PASSWORD:?}
      PREFECT_DATABASE_PASSWORD: ${PREFECT_DATABASE_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *patiently
      # By TCP, since the socket already answers while the databases are being made.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
    restart: unless-stopped

  s3:
    <<: *confined
    build: {context: .., dockerfile: infra/s3.Dockerfile}
    command: [minio, server, /data]
    environment:
      MINIO_ROOT_USER: rescind
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD:?}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["s3:/data"]
    healthcheck:
      <<: *patiently
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/9000"]
    restart: unless-stopped

  mlflow:
    <<: *image
    build: {context: .., dockerfile: infra/Dockerfile}
    command: [/opt/rescind/mlflow/server.sh, --host=0.0.0.0, "--allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000"]
    environment:
      # Its pages read the review from S3.
      <<: *s3-client
      PGHOST: postgres
      PGUSER: mlflow
      PGPASSWORD: ${MLFLOW_DATABASE_PASSWORD:?}
      MLFLOW_DEFAULT_ARTIFACT_ROOT: s3://rescind/artifacts
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SESSION_SECRET:?}
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patiently
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]
    restart: unless-stopped

  prefect:
    <<: *image
    command: [prefect, server, start, --host=0.0.0.0]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: rescind:${PREFECT_PASSWORD:?}
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${PREFECT_DATABASE_PASSWORD:?}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      # Prefect copies its pages before it serves them, by default into the installed package.
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/pages
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patiently
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
    restart: unless-stopped

  worker:
    <<: *rescind
    # It makes the pool. `prefect work-pool create` would have the server fetch a catalogue from the internet.
    command: [prefect, worker, start, --pool=rescind, --type=process, --limit=1, --install-policy=never]
    healthcheck:
      <<: *patiently
      test:
        - CMD
        - python
        - -c
        - |
          import httpx, os
          login = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":", 1))
          httpx.get("http://prefect:4200/api/work_pools/rescind", auth=login).raise_for_status()
    restart: unless-stopped

  serve:
    <<: *rescind
    command: [rescind, serve, --host=0.0.0.0, --port=8080]
    environment:
      <<: *credentials
      RESCIND_WEBHOOK_URL: ${RESCIND_WEBHOOK_URL:-}
      RESCIND_WEBHOOK_SECRET: ${RESCIND_WEBHOOK_SECRET:-}
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *patiently
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
    depends_on:
      <<: *servers
      worker: {condition: service_healthy}
    restart: unless-stopped

  # These two are for `docker compose run`.
  init:
    <<: *rescind
    profiles: [commands]
    entrypoint:
      - rescind
      - init
      - /workspace
      - --set=servers.ledger=postgresql://ledger@postgres/ledger
      - --set=servers.mlflow=http://mlflow:5000
      - --set=servers.artifacts=s3://rescind/artifacts
      - --set=servers.data=s3://rescind/data
      - --set=servers.prefect=http://prefect:4200/api
      - --set=servers.work_pool=rescind
      - --set=schedule.immediately=true
      - --set=service.mlflow_page=http://localhost:5000
      - --set=service.prefect_page=http://localhost:4200
      - --set=service.hosts=["serve"]

  rescind:
    <<: *rescind
    profiles: [commands]
    entrypoint: [rescind]

volumes:
  workspace:
  models:
  postgres:
  s3:
