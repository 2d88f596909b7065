"""The installed command, in fresh processes."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from support.workspaces import PROGRAMS, files_holding, run, visits_frame

CHECKOUT = Path(__file__).parents[2]
PERSON, ONLY_THEIRS = "patient-7f3a@example.org", "ward-of-one"

LOAD_CHAMPION = """
import mlflow, pandas
model = mlflow.pyfunc.load_model("models:/rescind@champion")
print(model.predict(pandas.read_csv("../source.csv")).to_json(orient="records", double_precision=15))
"""


@pytest.mark.parametrize("method", ["exact", "finetune"])
def test_no_trace_of_an_erased_person_is_left_in_any_file(tmp_path, method):
    frame = visits_frame()
    frame.loc[frame.subject == "s5", ["subject", "ward"]] = PERSON, ONLY_THEIRS
    frame.loc[frame.subject == PERSON, "id"] = [f"{PERSON}/1", f"{PERSON}/2"]
    frame.loc[0, "id"] = "=1+1"
    frame.to_csv(tmp_path / "source.csv", index=False)
    root, remote = tmp_path / "workspace", tmp_path / "remote"

    def rescind(*arguments):
        return run("rescind", "-C", root, *arguments, cwd=tmp_path).stdout

    backend = "ray" if method == "exact" else "local"
    run("rescind", "init", root, "--data", "source.csv", "--set", f"pool.backend={backend}", cwd=tmp_path)
    run("dvc", "remote", "add", "--default", "store", remote, cwd=root)
    run("dvc", "push", cwd=root)
    rescind("train")
    if method == "exact":
        # An earlier erasure leaves an older data version, and an older model, that both hold the person.
        rescind("request", "add", "--subject", "s1")
        rescind("erase")
        run("dvc", "push", cwd=root)
    before = files_holding(root, PERSON, ONLY_THEIRS)
    assert {name.split("/")[0] for name in before} == {".dvc", ".rescind", "data", "mlruns"}
    assert files_holding(remote, PERSON)

    filed = json.loads(rescind("request", "add", "--subject", PERSON, "--json"))
    rescind("request", "extend", filed["id"], "--reason", f"Waiting to hear from <{PERSON}>.")
    version = json.loads(rescind("erase", "--method", method, "--json"))["version"]
    if method == "finetune":
        rescind("promote", version["version"], "--reason", f"Checked for {PERSON}")

    assert json.loads(rescind("request", "list", "--json"))[-1]["state"] == "closed"
    assert all(
        (root / name).stat().st_size for name in ("mlflow.db", ".rescind/ledger.db", ".rescind/prefect/prefect.db")
    )
    assert files_holding(root, PERSON, ONLY_THEIRS) == files_holding(remote, PERSON, ONLY_THEIRS) == set()
    assert json.loads(rescind("lineage", version["version"], "--json"))["requests"] == [filed["id"]]

    printed = list(csv.DictReader(io.StringIO(rescind("predict", "source.csv"))))
    loaded = json.loads(run("python", "-c", LOAD_CHAMPION, cwd=root).stdout)
    assert list(printed[0]) == ["id", "prediction", "score_high", "score_low", "score_mid"]
    assert printed[0]["id"] == "'=1+1"
    assert [row["prediction"] for row in printed] == [row["prediction"] for row in loaded]
    assert [float(row["score_low"]) for row in printed] == pytest.approx([row["score_low"] for row in loaded])


def test_dvc_repro_runs_the_checkouts_stages_and_skips_what_is_unchanged(tmp_path):
    for name in ("dvc.yaml", "params.yaml", ".gitignore", ".dvc/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(CHECKOUT / name, tmp_path / name)
    (tmp_path / ".venv").symlink_to(PROGRAMS.parent)
    run("python", "-c", "import subprocess; subprocess.run(['git', 'init'], check=True)", cwd=tmp_path)
    params = tmp_path / "params.yaml"
    params.write_text(params.read_text().replace('backend: "ray"', 'backend: "local"'))

    def stages_run():
        lines = run("dvc", "repro", cwd=tmp_path).stdout.splitlines()
        return [line.split("'")[1] for line in lines if line.startswith("Running stage")]

    assert stages_run() == ["ingest", "validate", "train"]
    assert stages_run() == []
    metrics = json.loads(run("dvc", "metrics", "show", "--json", cwd=tmp_path).stdout)[""]["data"]
    assert metrics["metrics/model.json"]["data"]["test"]["accuracy"] > 0.9

    params.write_text(params.read_text().replace("ridge: 0.001", "ridge: 0.01"))
    assert list(json.loads(run("dvc", "status", "--json", cwd=tmp_path).stdout)) == ["train"]

    run("rescind", "request", "add", "--subject", "writer-021", cwd=tmp_path)
    params.write_text(params.read_text().replace("seed: 0", "seed: 1"))
    assert "restore seed: 0" in run("dvc", "repro", cwd=tmp_path, status=255).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status"], "is not a workspace"),
        (["init", "new", "--data", "absent.csv"], "no file or folder"),
        (["init", "new", "--data", "absent.csv", "--set", "federation.round=3"], "Did you mean 'rounds'"),
        (["methods", "eaze"], "Did you mean 'ease'"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(tmp_path, arguments, message):
    done = run("rescind", *arguments, cwd=tmp_path, status=2)
    assert (message in done.stderr, done.stdout, list(tmp_path.iterdir())) == (True, "", [])
