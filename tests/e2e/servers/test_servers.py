"""A workspace on PostgreSQL, an MLflow server, a Prefect server, S3 and a Ray cluster."""

import io
import json
import shutil
import signal
from datetime import UTC, datetime
from pathlib import Path

import boto3
import httpx
import mlflow
import pandas as pd
import psycopg
import pytest
from prefect.workers.process import ProcessWorker

from rescind.algorithms.core.feature_files import file_name
from rescind.backends.workspace import Workspace
from rescind.domain.errors import InputError, RunFailed
from rescind.flows.erase import erase
from rescind.flows.init import init
from rescind.flows.review import promote
from rescind.flows.train import train
from rescind.flows.verify import verify
from rescind.service.receipts import receipt_of
from rescind.service.status import status
from rescind.tasks.erasure import unlearn as escalating
from support import pictures
from support.servers import free_port, ray_node, s3_server, wait_for
from support.workspaces import PROGRAMS, interruptible, make_workspace, request, run, states

ON_CLUSTER = Path(__file__).with_name("on_cluster.py")


def versions_in(bucket, prefix):
    """The content of every version of every object."""
    kept = [one for one in bucket.object_versions.filter(Prefix=prefix) if one.size is not None]
    return [(one.key, one.get()["Body"].read()) for one in kept]


def subjects_in(bucket, prefix):
    shards = [content for _, content in versions_in(bucket, prefix) if content.startswith(b"PAR1")]
    return {subject for content in shards for subject in pd.read_parquet(io.BytesIO(content)).subject}


def test_a_request_is_erased_on_schedule_promoted_and_verified(stack, tmp_path, monkeypatch):
    port, rows = free_port(), pictures.digit_images(200, 3).to_pandas()
    stack.started(ray_node(stack.folder, "north", tmp_path, port, "head")).ready("is up")
    south = stack.started(ray_node(stack.folder, "south", tmp_path, port, "worker"))
    rows.loc[rows.id == "r21", "image"] = [rows.image[20]]
    rows.to_parquet(tmp_path / "source.parquet")
    settings = stack.settings | pictures.PIXELS | {"model.head": "cnn", "model.filters": [3], "federation.rounds": 2}
    settings |= {"pool.address": f"127.0.0.1:{port}", "pool.nodes": {"c0": "north", "*": "south"}, "pool.gpus": 0.5}
    settings |= {"pool.cache": str(stack.folder / "disk"), "erase.method": "finetune", "gate.max_utility_drop": 1}
    settings |= {"servers.work_pool": "erasures", "schedule.cron": "* * * * *", "schedule.poll_seconds": 4}
    workspace = init(
        tmp_path / "workspace", tmp_path / "source.parquet", overrides=settings | {"compare.after_erasures": 1}
    )
    root, api = workspace.root, stack.settings["servers.prefect"]
    stack.mlflow.ready(), stack.prefect.ready(), south.ready("is up")
    prefect = httpx.Client(base_url=api, auth=tuple(stack.password.split(":")), trust_env=False, timeout=60)

    def runs_of(flow):
        return prefect.post("/flow_runs/filter", json={"flows": {"name": {"any_": [flow]}}}).raise_for_status().json()

    monkeypatch.setenv("PREFECT_API_URL", api)
    pool = {"name": "erasures", "type": "process", "base_job_template": ProcessWorker.get_default_base_job_template()}
    prefect.post("/work_pools/", json=pool).raise_for_status()
    with interruptible([PROGRAMS / "rescind", "-C", root, "serve"]) as serving:
        try:
            run("rescind", "train", cwd=root)
            seen = json.loads(run("python", ON_CLUSTER, root, cwd=tmp_path).stdout)
            assert {client: ("north" in one, one["GPU"], one["sees_its_file"]) for client, one in seen.items()} == {
                client: (client == "c0", 0.5, False) for client in ("c0", "c1", "c2", "c3")
            }
            theirs = file_name(rows.image[22])
            assert [path.parts[-4] for path in stack.folder.glob(f"disk of */*/*/{theirs}")] == ["disk of south"]
            # An object that was written twice, one that is hidden by a delete marker, and another project's.
            for key, content in versions_in(stack.bucket, ""):
                stack.bucket.put_object(Key=key, Body=content)
            stack.bucket.Object(next(key for key, _ in versions_in(stack.bucket, "") if "safetensors" in key)).delete()
            stack.bucket.put_object(Key="data/files/md5/00/theirs", Body=b"another project's")
            assert {"s20", "s22"} <= subjects_in(stack.bucket, "data")

            for subject in ("s20", "s22"):
                request(workspace, "subject", subject)
            now = lambda: datetime.now(UTC).isoformat()  # noqa: E731
            wait_for(
                lambda: any(one["expected_start_time"] < now() for one in runs_of("scheduled erase")), "its minute"
            )
            run("prefect", "worker", "start", "--pool", "erasures", "--limit", "1", "--run-once", cwd=tmp_path)
            assert states(workspace) == ["data_erased"] * 2
            promote(root, 2, "Too few records to judge")
            wait_for(lambda: runs_of("scheduled compare"), "the comparison that the promotion triggers")
        finally:
            serving.send_signal(signal.SIGINT)
    assert (serving.returncode, states(workspace)) == (0, ["closed"] * 2)

    assert subjects_in(stack.bucket, "data") == set(rows.subject) - {"s20", "s22"}
    assert ("data/files/md5/00/theirs", b"another project's") in versions_in(stack.bucket, "data")
    weights = {key.split("/")[2] for key, _ in versions_in(stack.bucket, "models") if key.endswith(".safetensors")}
    champion, offered = workspace.ledger.versions()[1:]
    assert (weights, offered.method) == ({champion.run_id, offered.run_id}, "retrain")
    assert {path.name for path in stack.folder.glob("disk of */*/*/*")} == set(
        map(file_name, rows[(rows.split == "train") & ~rows.subject.isin(["s20", "s22"])].image)
    )
    assert [path.name for path in Path(stack.ray_folder).glob("ray/session_2*/ray_spilled*/*")] == ["theirs"]
    assert not [name for name in ("mlflow.db", "mlruns", ".rescind/ledger.db") if (root / name).exists()]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", stack.settings["servers.mlflow"])
    champion = mlflow.MlflowClient(*[stack.settings["servers.mlflow"]] * 2).get_model_version_by_alias(
        "rescind", "champion"
    )
    assert len(mlflow.pyfunc.load_model(champion.source).predict(rows[:5])) == 5
    assert any("identical" in text for text in receipt_of(workspace.ledger, "R1")["not_reached"])
    assert [row["id"] for row in json.loads(run("rescind", "request", "copies", "R1", "--json", cwd=root).stdout)] == [
        "r21"
    ]
    assert json.loads(run("rescind", "verify", "--json", cwd=root).stdout)["ok"]

    south.stop()
    [fault] = json.loads(run("rescind", "verify", "--json", cwd=root, status=1).stdout)["faults"]
    assert "is not in the cluster" in fault
    run("rescind", *fault.split("`")[1].split()[1:], cwd=root)
    assert sorted(node.is_gone for node in workspace.ledger.cache_nodes()) == [False, True]


@pytest.fixture(scope="module")
def second(stack, tmp_path_factory):
    """Shares the database, MLflow and the DVC remote. Its artifacts go through the MLflow server."""
    stack.mlflow.ready(), stack.prefect.ready()
    settings = stack.settings | {"servers.artifacts": None, "registry.name": "second"}
    workspace = make_workspace(tmp_path_factory.mktemp("second"), settings=settings)
    train(workspace.root)
    return workspace


@pytest.mark.parametrize(("name", "subject"), [("postgres", "s101"), ("mlflow", "s102")])
@pytest.mark.slow
def test_a_server_that_stops_during_a_run_loses_nothing(stack, second, monkeypatch, name, subject):
    server, judge, before = getattr(stack, name), escalating.judge, len(second.ledger.versions())
    others = versions_in(stack.bucket, "models")
    request(second, "subject", subject)
    with monkeypatch.context() as patch, pytest.raises(RunFailed, match="cannot be used"):
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        patch.setattr(escalating, "judge", lambda *arguments: (server.stop(), judge(*arguments))[1])
        erase(second.root)
    server.start().ready()
    assert states(second)[-1] == "open"

    erase(second.root)
    assert (set(states(second)), len(second.ledger.versions())) == ({"closed"}, before + 1)
    assert not any(verify(second.root).values())
    assert len(list(stack.folder.glob("artifacts/**/weights.safetensors"))) == 1
    assert versions_in(stack.bucket, "models") == others
    assert "versioned bucket" in " ".join(receipt_of(second.ledger, second.ledger.requests()[-1].id)["not_reached"])


def test_one_run_at_a_time_even_from_a_copy_of_the_workspace(second, tmp_path):
    copy = Workspace.open(shutil.copytree(second.root, tmp_path / "copy", symlinks=True))
    with second.locked(), pytest.raises(RunFailed, match="another folder"), copy.locked():
        pass
    with copy.locked():
        assert status(copy)["warnings"] == []


def test_another_workspaces_model_and_a_wrong_or_missing_ledger_are_refused(stack, second, tmp_path):
    third = make_workspace(tmp_path, settings=stack.settings | {"registry.name": "second"})
    with pytest.raises(InputError, match="not this workspace's"):
        train(third.root)
    text = third.params_file.read_text()
    for address, message in [('"' + stack.postgres.url[:-8] + 'template1"', "is missing"), ("null", "made with")]:
        third.params_file.write_text(text.replace(f'"{stack.postgres.url}"', address))
        with pytest.raises(InputError, match=message):
            Workspace.open(third.root).ledger.requests()


def test_mlflow_on_postgresql_without_a_server_and_an_upload_that_never_finished(stack, tmp_path):
    stack.mlflow.ready(), stack.prefect.ready()
    settings = {"servers.mlflow": stack.postgres.url, "servers.data": "s3://shared/own", "registry.name": "direct"}
    workspace = make_workspace(tmp_path, settings=stack.settings | settings)
    train(workspace.root)
    for key, content in versions_in(stack.bucket, "own"):
        stack.bucket.Object(key).initiate_multipart_upload().Part(1).upload(Body=content)
    listing = next(key for key, _ in versions_in(stack.bucket, "own") if key.endswith(".dir"))
    stack.bucket.put_object(Key="own/runs/00/key/ours", Body=f"md5: {listing[-37:].replace('/', '')}\n")
    stack.bucket.put_object(Key="own/runs/00/key/theirs", Body=f"md5: {'0' * 32}.dir\n")
    request(workspace, "client", "c1")
    erase(workspace.root)
    assert (states(workspace), any(verify(workspace.root).values())) == (["closed"], False)
    left = {key for key, _ in versions_in(stack.bucket, "own")}
    assert {one.key for one in stack.bucket.multipart_uploads.all()} < left
    assert [key for key in left if "/runs/" in key or key == listing] == ["own/runs/00/key/theirs"]


def test_a_run_that_loses_its_lock_with_the_connection_stops(stack, second):
    with second.locked(), psycopg.connect(stack.postgres.url, autocommit=True) as other:
        assert second.ledger.requests() is not None
        other.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory' AND objid = 1")
        with pytest.raises(RunFailed, match="lost its lock"):
            Workspace.open(second.root).ledger.requests()
    with second.locked():
        assert status(second)["champion"]


def test_a_role_that_may_not_create_and_a_wrong_s3_key_get_plain_errors(stack, tmp_path, monkeypatch):
    with psycopg.connect(stack.postgres.url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE reader LOGIN PASSWORD '{stack.postgres.password}'")
    with pytest.raises(RunFailed, match="cannot be used: permission denied"):
        make_workspace(tmp_path, settings={"servers.ledger": stack.postgres.url.replace("rescind@", "reader@")})

    workspace = make_workspace(
        tmp_path, settings={name: stack.settings[name] for name in ("servers.artifacts", "servers.data")}
    )
    train(workspace.root)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    checks = json.loads(run("rescind", "verify", "--json", cwd=workspace.root, status=1).stdout)["checks"]
    assert "cannot be used" in checks["models"][0] and "could not be searched" in checks["DVC cache and remotes"][0]
    assert checks["receipts"] == checks["stored data"] == []


@pytest.mark.slow
def test_a_bucket_of_the_same_name_elsewhere_and_an_upload_from_before_a_restart(stack, tmp_path, monkeypatch):
    (folder := tmp_path / "old").mkdir()
    server, variables = s3_server(folder)
    stack.started(server).ready()
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        bucket = boto3.Session().resource("s3").create_bucket(Bucket="shared")
        root = make_workspace(tmp_path, settings={"servers.data": "s3://shared/moved"}).root
        key, content = next(one for one in versions_in(bucket, "") if "s123" in subjects_in(bucket, one[0]))
        bucket.Object(key).initiate_multipart_upload().Part(1).upload(Body=content)
        server.stop()
        server.start().ready()
        run("rescind", "request", "add", "--subject", "s123", cwd=root)
        run("rescind", "erase", cwd=root)
        assert list(bucket.multipart_uploads.filter(Prefix=key)) == [] and "s123" not in subjects_in(bucket, "")

    run("rescind", "request", "add", "--subject", "s124", cwd=root)
    assert "neither this workspace's marker nor its data" in run("rescind", "erase", cwd=root, status=1).stderr
    run("dvc", "push", cwd=root)
    run("rescind", "erase", cwd=root)
    assert "s124" in subjects_in(bucket, "")
    assert any(
        variables["AWS_ENDPOINT_URL"] in text for text in receipt_of(Workspace.open(root).ledger, "R2")["not_reached"]
    )
