"""The life of a request, through the flows."""

import mlflow
import pytest

from rescind.algorithms.federation.shards import Shards
from rescind.backends import versioning
from rescind.backends.sites import Sites
from rescind.backends.tracking.registry import Registry
from rescind.backends.tracking.store import tracking_uri
from rescind.domain.errors import CheckFailed, InputError, RunFailed
from rescind.domain.requests import Selector
from rescind.flows.compare import compare_flow
from rescind.flows.erase import erase, erase_flow, preview
from rescind.flows.plan import plan_flow
from rescind.flows.predict import predict
from rescind.flows.review import promote, reject
from rescind.flows.train import train_flow
from rescind.service import lineage, requests
from support.workspaces import files_holding, make_workspace, request, run, states, statuses, stored


def erased(workspace, method=None, **overrides):
    return erase_flow(str(workspace.root), method, overrides)


def client_of(workspace):
    return mlflow.MlflowClient(tracking_uri(workspace), tracking_uri(workspace))


def aliases(workspace):
    return {name: int(number) for name, number in client_of(workspace).get_registered_model("rescind").aliases.items()}


def weight_files(workspace):
    return len(list(workspace.root.rglob("weights.safetensors")))


def test_one_batch_of_every_kind_is_erased_registered_and_promoted(workspace, template):
    before = stored(workspace)
    wishes = [("subject", "s1"), ("client", "c2"), ("class", "high"), ("record", "r0"), ("subject", "nobody")]
    ids = [request(workspace, *wish) for wish in wishes]
    assert (preview(workspace.root).method, states(workspace)) == ("exact", ["open"] * 5)

    version = erased(workspace).version
    kept = before[(before.subject != "s1") & (before.client != "c2") & (before.label != "high") & (before.id != "r0")]
    assert sorted(stored(workspace).id) == sorted(kept.id)
    assert (version.removed_records, version.requests) == (len(before) - len(kept), tuple(ids[:4]))
    assert (states(workspace), statuses(workspace)) == (["closed"] * 4 + ["unmatched"], ["retired", "champion"])
    assert [row["guarantee"] for row in lineage.request_rows(workspace.ledger)] == ["exact"] * 4 + [None]
    assert predict(workspace.root, template.root.parent / "source.csv").column_names[2:] == ["score_low", "score_mid"]

    registered = client_of(workspace).get_model_version_by_alias("rescind", "champion")
    assert {"rescind.parent": "1", "rescind.requests": "R1,R2,R3,R4"}.items() <= registered.tags.items()
    inputs = client_of(workspace).get_run(registered.run_id).inputs.dataset_inputs
    assert {one.dataset.digest for one in inputs} == {version.data_before[:32], version.data_after[:32]}
    assert version.data_before == workspace.ledger.version(1).data_after != version.data_after
    # The copy has deleted its own old weights, and not those of the workspace it was copied from.
    assert weight_files(workspace) == weight_files(template) == 2
    assert str(template.root) not in client_of(workspace).get_model_version("rescind", "1").source
    with pytest.raises(CheckFailed, match="has seen the data of R1-R4"):
        promote(workspace.root, 1)
    assert run("dvc", "status", "--json", cwd=workspace.root).stdout.strip() == "{}"


def test_an_empirical_result_waits_for_review_but_the_data_does_not(workspace):
    request(workspace, "client", "c1")
    version = erased(workspace, "finetune").version
    assert (version.guarantee.kind, version.verdict) == ("empirical", "inconclusive")
    assert (states(workspace), aliases(workspace)) == (["data_erased"], {"champion": 1, "challenger": 2})
    assert "c1" not in set(stored(workspace).client)
    assert not workspace.state_folder(workspace.ledger.version(1).token).exists()
    # This person's rows went with the client, but the champion has seen them: too early to say that nothing matches.
    request(workspace, "subject", "s1")
    assert (erased(workspace).version, states(workspace)) == (None, ["data_erased", "open"])

    promote(workspace.root, 2, "Accepted.")
    assert (states(workspace)[0], aliases(workspace), weight_files(workspace)) == ("closed", {"champion": 2}, 2)
    request(workspace, "subject", "s0")
    assert erased(workspace).version.guarantee.kind == "exact"
    assert states(workspace) == ["closed", "unmatched", "closed"]


@pytest.mark.parametrize("ending", ["rejected", "failed"])
def test_a_result_that_is_turned_down_is_rebuilt(workspace, ending):
    request(workspace, "client", "c1")
    wrecking = {"methods.finetune.learning_rate": 40} if ending == "failed" else {}
    version = erased(workspace, "finetune", **wrecking).version
    if ending == "failed":
        assert version.verdict == "fail"
    else:
        reject(workspace.root, 2)
    with pytest.raises(CheckFailed, match=ending):
        promote(workspace.root, 2)

    from_scratch = erased(workspace, "finetune").version
    assert (from_scratch.guarantee.kind, from_scratch.requests) == ("exact", ("R1",))
    assert "takes the place of finetune" in from_scratch.warnings[0]
    assert (states(workspace), weight_files(workspace)) == (["closed"], 2)
    assert [one["version"] for one in lineage.request_lineage(workspace.ledger, "R1")["versions"]] == [2, 3]


def test_held_data_is_kept_but_not_trained_on(workspace):
    requests.hold(workspace, request(workspace, "subject", "s0"))
    request(workspace, "client", "c0")
    request(workspace, "subject", "s1")
    result = erased(workspace)
    assert (states(workspace), result.deferred) == (["held", "open", "closed"], ["R2"])
    assert {"s0", "s4"} <= set(stored(workspace).subject)
    assert result.version.guarantee.evidence["records"] == 400 - 100 - 2

    requests.release(workspace, "R1")
    erased(workspace)
    assert states(workspace) == ["closed"] * 3
    assert "c0" not in set(stored(workspace).client)


def test_training_leaves_out_requested_records_until_the_request_is_refused(workspace):
    request(workspace, "subject", "s0")
    assert train_flow(str(workspace.root)).guarantee.evidence["records"] == 398
    requests.refuse(workspace, "R1")
    assert train_flow(str(workspace.root)).model_digest == workspace.ledger.version(1).model_digest
    promote(workspace.root, 2)
    assert statuses(workspace) == ["archived", "champion", "archived"]


@pytest.mark.parametrize(
    ("owner", "name"),
    [(Registry, "mirror"), (Sites, "commit"), (versioning, "delete_old_data"), ("ledger", "add_version")],
)
def test_the_next_run_finishes_what_a_crash_left(workspace, monkeypatch, owner, name):
    def crash(*_):
        raise RuntimeError("the power went")

    request(workspace, "subject", "s123")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="power"):
        patch.setattr(type(workspace.ledger) if owner == "ledger" else owner, name, crash)
        erased(workspace)
    assert (states(workspace), aliases(workspace)["champion"]) == (["open"], 1)
    if name != "add_version":
        with pytest.raises(InputError, match="finish it first"):
            requests.refuse(workspace, "R1")

    erased(workspace)
    assert (states(workspace), statuses(workspace)) == (["closed"], ["retired", "champion"])
    assert (weight_files(workspace), len(client_of(workspace).search_model_versions())) == (2, 2)
    assert files_holding(workspace.root, "'s123'") == set()


def test_an_unreachable_remote_keeps_the_request_open(workspace):
    run("dvc", "remote", "add", "gone", workspace.root.parent / "unmounted", cwd=workspace.root)
    request(workspace, "subject", "s0")
    with pytest.raises(RunFailed, match="remote gone"):
        erased(workspace)
    assert states(workspace) == ["open"]


def test_the_cache_that_dvc_was_pointed_away_from_is_purged_too(workspace):
    (workspace.root / ".dvc" / "config.local").write_text(f"[cache]\n    dir = {workspace.root.parent / 'cache'}\n")
    request(workspace, "subject", "s123")
    erased(workspace)
    assert files_holding(workspace.root.parent, "'s123'") == set()


def test_refusals_change_nothing(workspace):
    for client in ("c0", "c1", "c2", "c3"):
        request(workspace, "client", client)
    before = {path: path.read_bytes() for path in workspace.shards.iterdir()}
    with pytest.raises(InputError, match="no record to train on"):
        erased(workspace)
    with pytest.raises(InputError, match="Did you mean 'exact'"):
        erase(workspace.root, "exat")
    with pytest.raises(InputError, match="cannot be set for an erasure"):
        erase(workspace.root, overrides={"model.ridge": 1})
    assert {path: path.read_bytes() for path in workspace.shards.iterdir()} == before
    assert (states(workspace), statuses(workspace)) == (["open"] * 4, ["champion"])


def test_before_any_model_there_is_only_data_to_delete(template, tmp_path):
    workspace = make_workspace(tmp_path)
    request(workspace, "subject", "s123")
    assert (erased(workspace).version, states(workspace)) == (None, ["closed"])
    assert files_holding(workspace.root, "'s123'") == set()
    assert train_flow(str(workspace.root)).excludes == ("R1",)


def test_a_comparison_logs_nested_runs_and_changes_nothing(workspace):
    digest = workspace.ledger.version(1).data_after
    selector = Selector("client", workspace.pseudonym("client", "c1"))
    rows = {row.method: row for row in compare_flow(str(workspace.root), [selector], ["exact", "ease"], 2)}
    assert list(rows) == ["original", "retrain", "exact", "ease"]
    assert (rows["exact"].test, rows["ease"].test) == (rows["retrain"].test, None)
    assert rows["exact"].bytes > 0
    assert (statuses(workspace), Shards.open(workspace.shards).digest) == (["champion"], digest)
    assert list(workspace.scratch.iterdir()) == []

    client = client_of(workspace)
    runs = client.search_runs([client.get_experiment_by_name("rescind").experiment_id])
    by_name = {one.info.run_name: one for one in runs}
    for child, parent in [("exact, seed 1", "exact"), ("exact", "compare")]:
        assert by_name[child].data.tags["mlflow.parentRunId"] == by_name[parent].info.run_id
    assert by_name["exact"].data.metrics["test"] == rows["exact"].test


def test_a_plan_trades_rounds_for_noise_and_registers_nothing(workspace):
    model = {"head": "softmax", "fit_on": "public", "clip_norm": 1, "ridge": 0.01}
    settings = {"model": model, "federation.rounds": 20, "certification.mode": "full_batch"}
    sigmas = [option.sigma for option in plan_flow(str(workspace.root), 0.01, "r2d", settings).options]
    assert sigmas == sorted(sigmas, reverse=True) and sigmas[0] > 1e-6 > sigmas[-1] > 0
    assert (statuses(workspace), weight_files(workspace)) == (["champion"], 2)
