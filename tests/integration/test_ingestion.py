import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rescind.backends.params_file import read_params
from rescind.backends.sites.store import PSEUDONYM_COLUMNS, Retained
from rescind.backends.validation.retained import validate_retained
from rescind.domain.errors import CheckFailed, InputError
from rescind.domain.keyed import keyed_int
from rescind.domain.manifest import Manifest
from rescind.domain.requests import RequestKind, Selector
from rescind.flows.erase import erase_flow
from rescind.flows.init import ingest_stage, init, validate_stage
from rescind.flows.predict import predict
from rescind.flows.train import train_flow
from rescind.tasks.data.ingest import read_and_validate
from support.federations import params_with
from support.tiny_models import pictures, timm_resnet
from support.workspaces import files_holding, make_workspace, request, stored, visits_frame


def ingested(frame, folder, **overrides):
    frame.to_parquet(folder / "source.parquet", index=False)
    return read_and_validate(params_with({"data.source": "source.parquet", **overrides}), folder).records.to_pandas()


def changed(column, rows, value):
    frame = visits_frame()
    frame.loc[rows, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (changed("id", [3, 9], "twice"), "'id' repeats an id in line 5, line 11"),
        (changed("id", [3], None), "'id' is blank in line 5"),
        (changed("subject", [0], " "), "'subject' is blank in line 2"),
        (changed("label", range(7), None), "'label' is blank in line 2, line 3, line 4, line 5, line 6 and 2 more"),
        (changed("client", [1], None), "'client' is blank in line 3"),
        (changed("split", [1], "spare"), "'split' is none of train, holdout, test, public in line 3"),
        (changed("split", range(0, 400, 2), None), "both trained on and held out"),
        (changed("split", range(600), "test"), "no record is left to train on"),
        (visits_frame().rename(columns={"label": "labels"}), "no column 'label'.*Did you mean 'labels'"),
        (visits_frame()[["id", "label"]], "no column to learn from"),
    ],
)
def test_a_fault_names_its_column_and_rows_and_leaves_nothing(tmp_path, frame, message):
    with pytest.raises(InputError, match=message):
        make_workspace(tmp_path, frame)
    assert not (tmp_path / "workspace").exists()


@pytest.mark.parametrize(
    ("column", "odd"),
    [("level", np.inf), ("image_embedding", [1.0]), ("image_embedding", [np.nan, 1]), ("image_embedding", None)],
)
def test_unusable_numbers_are_named(tmp_path, column, odd):
    values = [1.0 if column == "level" else [1.0, 2.0]] * 600
    with pytest.raises(InputError, match=f"'{column}' is .* in (row|record) 8"):
        ingested(visits_frame().assign(**{column: [*values[:7], odd, *values[8:]]}), tmp_path)


@pytest.mark.parametrize("partition", ["iid", "dirichlet"])
def test_draws_keep_a_subject_together_and_ignore_the_other_rows(tmp_path, partition):
    frame, settings = visits_frame().drop(columns=["client", "split"]), {"federation.partition": partition}
    whole = ingested(frame, tmp_path, **settings).set_index("id")[["subject", "client", "split"]]
    fewer = ingested(frame[101:].sample(frac=1, random_state=0), tmp_path, **settings).set_index("id")
    pd.testing.assert_frame_equal(whole.loc[fewer.index], fewer[whole.columns])
    together = ["subject", "split"] if partition == "dirichlet" else list(whole)
    assert len(whole[together].drop_duplicates()) == 300
    assert len(whole.assign(label=frame.set_index("id").label).drop_duplicates()) == len(
        frame.drop_duplicates(["subject", "label"])
    )
    assert set(whole.client.dropna()) <= set(map(str, range(10)))
    shares = whole.split.value_counts(normalize=True)
    assert dict(shares) == pytest.approx({"train": 0.65, "test": 0.15, "public": 0.1, "holdout": 0.1}, abs=0.06)


def test_dirichlet_clients_are_skewed_by_label(tmp_path):
    def purity(partition):
        settings = {"federation.partition": partition, "federation.dirichlet_alpha": 0.1}
        rows = ingested(visits_frame().drop(columns=["client", "subject"]), tmp_path, **settings)
        return pd.crosstab(rows.client, rows.label).max(axis=1).sum() / rows.client.count()

    assert purity("iid") < 0.5 < 0.65 < purity("dirichlet")


def test_ids_are_text_and_a_row_without_one_is_named_by_its_content(tmp_path):
    workspace = make_workspace(tmp_path, changed("subject", [0, 1, 2], ["007", "7", "NA"]))
    assert {"007", "7", "NA"} <= set(stored(workspace).subject)
    (tmp_path / "commas").mkdir()
    commas = visits_frame().assign(subject=[f"8,222,{row:03}" for row in range(600)])
    assert "8,222,157" in set(stored(make_workspace(tmp_path / "commas", commas)).subject)
    frame = visits_frame().drop(columns="id")
    assert set(ingested(frame[5:], tmp_path).id) < set(ingested(pd.concat([frame, frame[:1]]), tmp_path).id)


def test_a_client_that_is_one_person_is_never_named_and_leaves_no_hash(template, tmp_path):
    workspace = make_workspace(tmp_path, visits_frame(440)[380:], {"data.columns.client": "subject"})
    request(workspace, "client", "s195")
    assert not any(client.name.startswith("s") for client in Manifest.read(workspace.shards).clients)
    assert all(
        name.endswith(".parquet") or name.startswith(".dvc/cache") for name in files_holding(workspace.root, "s195")
    )
    assert files_holding(workspace.root, plain_hash := str(keyed_int("client", "s195")))
    erase_flow(str(workspace.root))
    assert files_holding(workspace.root, "s195", plain_hash) == set()


def test_ingesting_again_deletes_the_old_data_version(tmp_path):
    workspace = make_workspace(tmp_path)
    visits_frame().query("subject != 's123'").to_csv(tmp_path / "source.csv", index=False)
    assert files_holding(workspace.root / ".dvc", "'s123'")
    ingest_stage(workspace.root)
    assert files_holding(workspace.root, "'s123'") == set()


def test_class_folders_train_on_cached_features_which_go_with_their_record(template, tmp_path):
    for number, image in enumerate(pictures(24)):
        (folder := tmp_path / "photos" / ["cat", "dog"][number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"photo-{number}.png").write_bytes(image)
    (tmp_path / "backbone").mkdir()
    timm_resnet(tmp_path / "backbone")
    settings = {"model.backbone": str(tmp_path / "backbone"), "pool.backend": "local", "federation.clients": 2}
    settings |= {f"data.splits.{split}": 0 for split in ("public", "holdout")}

    (broken := tmp_path / "photos" / "cat" / "broken.png").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"'image' is missing, damaged or too large in cat/broken\.png"):
        init(tmp_path / "workspace", tmp_path / "photos", overrides=settings)
    broken.unlink()
    workspace = init(tmp_path / "workspace", tmp_path / "photos", overrides=settings)
    train_flow(str(workspace.root))
    cached = {path: path.stat().st_mtime_ns for path in workspace.features.glob("*/*")}
    assert len(cached) == 24

    request(workspace, "record", "cat/photo-10.png")
    erase_flow(str(workspace.root))
    remaining = {path: path.stat().st_mtime_ns for path in workspace.features.glob("*/*")}
    assert len(remaining) == 23 and remaining.items() < cached.items()
    assert files_holding(workspace.root, "photo-10") == set()
    assert set(predict(workspace.root, tmp_path / "photos")["prediction"].to_pylist()) == {"cat", "dog"}


def test_the_source_is_never_read_again_once_a_request_is_filed(workspace):
    request(workspace, "subject", "s0")
    erase_flow(str(workspace.root))
    ingest_stage(workspace.root)
    validate_stage(workspace.root)
    assert "s0" not in set(stored(workspace).subject)
    (workspace.private / "workspace.json").unlink()
    with pytest.raises(InputError, match="Restore it from a backup"):
        ingest_stage(workspace.root)


def test_a_model_from_before_a_new_split_is_retrained_and_no_record_may_vanish(workspace, tmp_path):
    text = workspace.params_file.read_text()
    visits_frame()[2:].to_csv(tmp_path / "fewer.csv", index=False)
    workspace.params_file.write_text(text.replace(read_params(workspace.params_file).data.source, "../fewer.csv"))
    with pytest.raises(InputError, match="no longer has every record"):
        ingest_stage(workspace.root)

    workspace.params_file.write_text(text.replace("seed: 0", "seed: 1"))
    ingest_stage(workspace.root)
    request(workspace, "subject", "s123")
    assert erase_flow(str(workspace.root), "exact").version.method == "retrain"
    assert files_holding(workspace.root, "'s123'") == set()


@pytest.mark.parametrize(
    ("after", "message"),
    [("abc", "subject is still held in record a"), ("b", "no request names record c"), ("bcc", "twice")],
)
def test_the_retained_suite_catches_a_faulty_deletion(after, message):
    def keys(names):
        return pa.table({column: list(names) for column in PSEUDONYM_COLUMNS})

    before, selectors = keys("abc").append_column("keyword", [[False] * 3]), [Selector(RequestKind.SUBJECT, "a")]
    assert validate_retained([Retained(before, keys("bc"))], selectors) == ["a"]
    with pytest.raises(CheckFailed, match=message):
        validate_retained([Retained(before, keys(after))], selectors)
