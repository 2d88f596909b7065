"""The installed command, in fresh processes."""

import csv
import io
import json
import shlex
import shutil

import pytest

from rescind.backends.tracking.aliases import registered_aliases
from rescind.flows.erase import erase_flow
from rescind.flows.train import train_flow
from support.manual import CHECKOUT, PATIENT, README, clinic_visits, commands
from support.workspaces import PROGRAMS, files_holding, make_workspace, request, run, states, statuses

PERSON, ONLY_THEIRS = "patient-7f3a@example.org", "ward-of-one"

LOAD_CHAMPION = """
import mlflow, pandas
model = mlflow.pyfunc.load_model("models:/rescind@champion")
print(model.predict(pandas.read_csv("../visits.csv")).to_json(orient="records", double_precision=15))
"""


def initialised(folder, *arguments):
    """Runs `init` on a source that has the person, and pushes the data to a remote. Returns what `init` printed."""
    frame = clinic_visits()
    frame.loc[frame.patient == "s5", ["patient", "ward"]] = PERSON, ONLY_THEIRS
    frame.loc[frame.patient == PERSON, "id"] = [f"{PERSON}/1", f"{PERSON}/2"]
    frame.loc[0, "id"] = "=1+1"
    frame.to_csv(folder / "visits.csv", index=False)
    done = run("rescind", *arguments, cwd=folder)
    run("dvc", "remote", "add", "--default", "store", folder / "remote", cwd=folder / "clinic")
    run("dvc", "push", cwd=folder / "clinic")
    return done


@pytest.fixture(scope="module")
def readme(tmp_path_factory):
    """The folder in which the README's commands ran, and their results."""
    folder, (init, *others) = tmp_path_factory.mktemp("readme"), commands(README)
    return folder, [initialised(folder, *init), *(run("rescind", *arguments, cwd=folder) for arguments in others)]


@pytest.fixture
def for_exact(readme):
    """On Ray. The README's erasure leaves an older data version, and an older model, that both hold the person."""
    run("dvc", "push", cwd=readme[0] / "clinic")
    return readme[0]


@pytest.fixture
def for_finetune(tmp_path):
    initialised(tmp_path, *commands(README)[0], "--set", "pool.backend=local")
    run("rescind", "-C", "clinic", "train", cwd=tmp_path)
    return tmp_path


def test_the_readmes_five_commands_lead_from_a_table_to_a_receipt(readme):
    init, train, request, erase, receipt = (done.stdout for done in readme[1])
    assert "Stored 600 records" in init and "for 4 clients" in init
    assert "inputs of the model: " in init and "dose" in init and "patient" not in init
    assert "Registered version 1 as champion" in train
    assert "Filed R1" in request
    assert "Removed 2 records. Made version 2 with exact, for R1. It is now the champion." in erase
    assert "`rescind -C clinic receipt show R1`" in erase
    assert "Erasure receipt for request R1" in receipt and "The guarantee is exact" in " ".join(receipt.split())
    assert not any("Warning" in done.stderr or PATIENT in done.stdout + done.stderr for done in readme[1])


def test_a_command_that_an_error_quotes_can_be_pasted(readme):
    refusal = run("rescind", "-C", "clinic", "request", "show", "R99", cwd=readme[0], status=2).stderr
    assert "R1" in run(*shlex.split(refusal.split("`")[1]), cwd=readme[0]).stdout
    assert "`rescind init`" in run("rescind", "-C", "absent", "status", cwd=readme[0], status=2).stderr


@pytest.mark.parametrize("method", ["exact", pytest.param("finetune", marks=pytest.mark.slow)])
def test_no_trace_of_an_erased_person_is_left_in_any_file(request, method):
    folder = request.getfixturevalue(f"for_{method}")
    root, remote = folder / "clinic", folder / "remote"

    def rescind(*arguments):
        return run("rescind", "-C", root, *arguments, cwd=folder).stdout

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

    printed = list(csv.DictReader(io.StringIO(rescind("predict", "visits.csv"))))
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


@pytest.mark.usefixtures("prefect")
@pytest.mark.slow
def test_an_experiment_is_measured_and_moves_no_alias(tmp_path):
    workspace = make_workspace(tmp_path, settings={"model.head": "softmax", "federation.rounds": 10})
    train_flow(str(workspace.root))
    kept = [sorted(workspace.root.glob(pattern)) for pattern in ("mlruns/*", ".rescind/versions/*")]
    run("dvc", "exp", "run", "-S", "federation.rounds=1", cwd=workspace.root)
    metrics = json.loads((workspace.root / "metrics" / "model.json").read_text())
    assert (
        metrics["version"] is None
        and 0 < metrics["test"]["accuracy"] != workspace.ledger.version(1).audit["utility"]["test"]
    )
    assert (statuses(workspace), registered_aliases(workspace, "rescind")) == (["champion"], {"champion": 1})
    assert [sorted(workspace.root.glob(pattern)) for pattern in ("mlruns/*", ".rescind/versions/*")] == kept

    run("dvc", "exp", "run", "-S", "seed=1", cwd=workspace.root)
    request(workspace, "subject", "s123")
    erase_flow(str(workspace.root))
    assert (states(workspace), files_holding(workspace.root, "'s123'")) == (["closed"], set())


@pytest.mark.slow
def test_a_long_tmpdir_a_socks_proxy_and_uv_run_change_nothing(tmp_path, monkeypatch):
    """Under `uv run`, Ray would pack the current folder and give it to its workers."""
    workspace = make_workspace(tmp_path, settings={"pool.backend": "ray"})
    (temporary := tmp_path / ("long-" * 8)).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:9")
    script = (
        "from rescind.flows.train import train; from rescind.flows.services import services\n"
        "with services('workspace'):\n"
        "    import ray; train('workspace'); print('sent:', ray.get_runtime_context().runtime_env.get('working_dir'))"
    )
    (tmp_path / "script.py").write_text(script)
    done = run("uv", "run", "--offline", "--no-project", "--python", PROGRAMS / "python", "script.py", cwd=tmp_path)
    assert "sent: None" in done.stdout and statuses(workspace) == ["champion"]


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
