import os
import secrets
import shutil
import tempfile
from contextlib import ExitStack
from types import SimpleNamespace

import boto3
import pytest
from prefect.settings import PREFECT_API_AUTH_STRING, temporary_settings

from support import servers


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """PostgreSQL, MLflow on it, Prefect, and S3 with a versioned bucket. Their passwords are in the environment."""
    folder, password = tmp_path_factory.mktemp("servers"), f"user:{secrets.token_hex(8)}"
    with ExitStack() as running, pytest.MonkeyPatch.context() as patch:

        def started(server):
            running.callback(server.stop)
            return server

        for name in [name for name in os.environ if name.startswith(("AWS_", "PG", "RAY_AUTH"))]:
            if name != "AWS_EC2_METADATA_DISABLED":
                patch.delenv(name)
        # Ray's sockets need a short path.
        ray_folder = running.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        patch.setenv("PREFECT_HOME", str(folder / "prefect"))
        prefect = started(servers.prefect_server(folder, password))
        s3, variables = servers.s3_server(folder)
        started(s3)
        postgres = servers.PostgreSQL(folder / "postgres.log")
        running.callback(shutil.rmtree, postgres.folder)
        started(postgres).ready()
        variables |= {"PGPASSWORD": postgres.password, "PREFECT_API_AUTH_STRING": password, "RAY_TMPDIR": ray_folder}
        for name, value in (variables | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}).items():
            patch.setenv(name, value)
        running.enter_context(temporary_settings({PREFECT_API_AUTH_STRING: password}))
        mlflow = started(servers.mlflow_server(folder, postgres.url))

        s3.ready()
        bucket = boto3.Session().resource("s3").create_bucket(Bucket="shared")
        bucket.Versioning().enable()
        yield SimpleNamespace(
            folder=folder,
            password=password,
            ray_folder=ray_folder,
            started=started,
            postgres=postgres,
            mlflow=mlflow,
            prefect=prefect,
            bucket=bucket,
            settings={
                "servers.ledger": postgres.url,
                "servers.mlflow": f"http://127.0.0.1:{mlflow.port}",
                "servers.artifacts": "s3://shared/models",
                "servers.data": "s3://shared/data",
                "servers.prefect": f"http://127.0.0.1:{prefect.port}/api",
            },
        )
