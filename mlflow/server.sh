#!/bin/sh
# An MLflow server for `servers.mlflow`: on PostgreSQL, behind a password, and on loopback unless you pass --host.
# It needs the extra `servers`. PGHOST, PGUSER, PGDATABASE and PGPASSWORD name the database.
set -eu

: "${MLFLOW_AUTH_ADMIN_PASSWORD:?is the password of the user rescind, of at least 12 characters}"
: "${MLFLOW_FLASK_SERVER_SECRET_KEY:?signs the forms. Any long random text will do}"
: "${MLFLOW_DEFAULT_ARTIFACT_ROOT:?is the value of servers.artifacts, such as s3://bucket/artifacts}"

MLFLOW_AUTH_CONFIG_PATH="$(dirname "$(readlink -f "$0")")/basic_auth.ini"
export MLFLOW_AUTH_CONFIG_PATH
export MLFLOW_DISABLE_TELEMETRY=true
# Rescind uses none of these, and the catalogue is fetched from the internet.
export MLFLOW_ENABLE_AI_GATEWAY=false MLFLOW_MODEL_CATALOG_URI='' MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false

# Clients talk to S3 themselves: through the server, a purge could not delete old object versions.
exec mlflow server --app-name=basic-auth --backend-store-uri=postgresql+psycopg:// --no-serve-artifacts --workers=1 "$@"
