import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.classify.task import Classify
from rescind.domain.errors import InputError
from support.federations import Trained, federation_of, params_with, selector, visits

ALL_TRAIN = {"data.splits": {"test": 0, "public": 0, "holdout": 0}, "model.min_category_records": 1}


def table(labels=None, **columns):
    """One record for each value, dealt to two clients."""
    count = len(labels or next(iter(columns.values())))
    ids = [f"r{row}" for row in range(count)]
    labels = labels or ["ab"[row % 2] for row in range(count)]
    named = {name if name == "image_embedding" else f"feature:{name}": values for name, values in columns.items()}
    clients = [f"c{2 * row // count}" for row in range(count)]
    return pa.table({"id": ids, "subject": ids, "client": clients, "label": labels, **named})


@pytest.fixture
def fit(tmp_path):
    def fitted(records, settings=None):
        params = params_with({**ALL_TRAIN, **(settings or {})})
        return Classify.fit(params, federation_of(records, params, tmp_path))

    return fitted


def features(task, records):
    return task.encode(records, FeatureCache())["features"].numpy()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return Trained(visits(), params_with(), tmp_path_factory.mktemp("visits"))


def test_features_fitted_across_clients_are_scikit_learns_on_the_pooled_rows(fit):
    frame = visits().to_pandas()
    numbers = frame[["feature:count", "feature:dose", "feature:level", "feature:stamp"]].astype(float)
    blocks = [
        np.nan_to_num(StandardScaler().fit_transform(numbers)),
        numbers[["feature:dose"]].isna(),
        OneHotEncoder(sparse_output=False).fit_transform(frame[["feature:ward"]]),
    ]
    expected = np.column_stack([np.hstack(blocks) / 5**0.5, np.ones(len(frame))])
    np.testing.assert_allclose(features(fit(visits()), visits()), expected, atol=1e-6)


@pytest.mark.parametrize("values", [["1", "NA", "+3.", ""], ["1e0", "?", "3", None], [1, None, 3, float("nan")]])
def test_a_missing_value_among_numbers_counts_as_the_mean_and_sets_a_flag(fit, values):
    records = table(x=values)
    assert features(fit(records), records).tolist() == [[-1, 0, 1], [0, 1, 1], [1, 0, 1], [0, 1, 1]]


@pytest.mark.parametrize("values", [[0.1] * 6, pa.nulls(6, pa.float64()), [1e9 + 0.1] * 6])
def test_a_column_that_never_varies_adds_nothing(fit, values):
    task = fit(table(x=values))
    assert features(task, table(x=[7.0]))[0, 0] == 0


def test_booleans_and_integers_beyond_double_precision_are_numbers(fit):
    records = table(big=[2**60, 2**60, 2**61 + 1, 2**61 + 1], flag=[True, False, True, False])
    np.testing.assert_allclose(features(fit(records), records)[:, :2] * 2**0.5, [[-1, 1], [-1, -1], [1, 1], [1, -1]])


def test_one_clients_leading_zero_makes_the_column_codes_for_all(fit):
    task = fit(table(x=["7", "12", "007", "None"]))
    assert task.preprocessor.vocabularies == [["007", "12", "7", "None"]]
    assert features(task, table(x=["007", "7", "07", None]))[:, :-1].tolist() == [
        [1, 0, 0, 0],
        [0, 0, 1, 0],
        [0, 0, 0, 0],
        [0, 0, 0, 0],
    ]


def test_declared_codes_match_whether_they_come_as_numbers_or_text(fit):
    task = fit(table(x=[3, 10, 3, 10]), {"data.categorical": ["x"]})
    for values in (["10"], [10], [10.0]):
        assert features(task, table(x=values)).tolist() == [[1, 0, 1]]


def test_the_vocabulary_keeps_the_most_frequent_over_all_clients(fit):
    records = table(x=list("zzabcy" + "zabcxb"))
    limited = {"model.min_category_records": 2, "model.max_categories": 3}
    assert fit(records, limited).preprocessor.vocabularies == [["a", "b", "z"]]
    assert fit(records, {"model.min_category_records": 3}).preprocessor.vocabularies == [["b", "z"]]


def test_classes_are_in_natural_order_and_an_unknown_label_is_never_right(fit):
    task = fit(table(["10", "b", "9", "2"], x=[1, 2, 3, 4]))
    assert task.preprocessor.classes == ["2", "9", "10", "b"]
    encoded = task.encode(table(["2", "other"], x=[1, 1]), FeatureCache())
    assert task.assess(task.initial_weights(0), encoded).metrics["accuracy"].tolist() == [1, 0]


def test_embeddings_are_normalised_centred_and_scaled_as_a_whole(fit):
    records = table(image_embedding=[[2.0, 0], [0, 5.0]])
    task, half = fit(records), 0.5**0.5
    np.testing.assert_allclose(features(task, records), [[half, -half, 1], [-half, half, 1]])
    with pytest.raises(InputError, match="does not have 2 numbers"):
        features(task, table(image_embedding=[[1.0, 2, 3]]))


@pytest.mark.parametrize(
    ("records", "settings", "message"),
    [
        (table(["a", "b"]), {}, "no column to learn from"),
        (table(x=[1, 2]), {"model.fit_on": "public"}, "no public records"),
        (table(x=[1.0, 2, 3, float("inf")]), {}, "Column 'x'"),
        (table(x=[1.0, 2, 3, 1e200]), {}, "Column 'x'"),
        (table(image_embedding=[[1.0, 2], [1.0, 2, 3]]), {}, "different lengths"),
    ],
)
def test_data_that_cannot_be_fitted_is_explained(fit, records, settings, message):
    with pytest.raises(InputError, match=message):
        fit(records, settings)


@pytest.mark.parametrize("head", ["ridge", "softmax", "mlp"])
def test_each_head_learns_a_table_and_survives_saving(tmp_path, head):
    settings = {"model.head": head, "model.solver": "fedavg", "federation.rounds": 15, "erase.methods": []}
    trained = Trained(visits(), params_with(settings), tmp_path)
    model, server = trained.model, trained.federation.server
    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")
    assert loaded.digest == model.digest

    labels, predicted = (
        server.rows(Part.TEST)["label"].to_pylist(),
        loaded.task.predict(loaded.weights, server.rows(Part.TEST)),
    )
    assessed = model.task.assess(model.weights, server.records(model.task, Part.TEST))
    assert np.mean(np.array(predicted["prediction"]) == labels) == assessed.metrics["accuracy"].mean().item() > 0.75
    if head != "ridge":
        scores = np.column_stack([predicted[f"score_{name}"] for name in sorted(set(labels))]).astype(np.float32)
        assert assessed.losses.mean().item() == pytest.approx(log_loss(labels, scores), rel=1e-4)


def test_a_prediction_depends_on_no_other_row_and_on_no_order_of_columns(trained):
    task, weights, rows = trained.model.task, trained.model.weights, visits(20)
    together = task.predict(weights, rows)["score_low"]
    alone = task.predict(weights, rows.slice(7, 1).select(list(reversed(task.input_columns))))["score_low"]
    assert alone == pytest.approx(together[7:8], abs=1e-12)
    assert task.predict(weights, rows.slice(0, 0))["prediction"] == []


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (None, "lacks columns that the model reads: 'level'"),
        (pa.array(["1", "tall"]), "'level' holds numbers, but its value in row 2"),
        (pa.array(["1", "tall"], pa.large_string()), "'level' holds numbers, but its value in row 2"),
        (pa.array([[1], [2]]), "'level' holds numbers, but"),
    ],
)
def test_predict_names_the_column_it_cannot_use(trained, values, message):
    rows = visits(2).drop_columns("feature:level")
    with pytest.raises(InputError, match=message):
        trained.model.task.predict(
            trained.model.weights, rows if values is None else rows.append_column("feature:level", values)
        )


def test_values_that_only_erased_records_held_are_blanked(tmp_path):
    records = table(
        ["own", "a", "b", "a", "b", "a"],
        x=["secret", "p", "q", "p", "q", "p"],
        y=[123.25, None, None, None, None, None],
    )
    trained = Trained(records, params_with(ALL_TRAIN), tmp_path)
    task, weights = trained.model.task, trained.model.weights
    federation = trained.erasure(selector("subject", "r0")).federation
    refit = task.refitted(trained.params, federation)
    blanked = refit.task.without_erased_values(federation)
    for value in ("own", "secret", "123.25"):
        assert value in json.dumps(task.to_json()) and value not in json.dumps(blanked.to_json())
    assert blanked.layout == task.layout
    assert task.predict(weights, records)["prediction"][0] == "own"
    predicted = blanked.predict(refit.carry(weights), records)
    assert set(predicted) == {"prediction", "score_a", "score_b"} and set(predicted["prediction"]) == {"a", "b"}
    retained = records.filter(pc.not_equal(records["id"], "r0"))
    before, after = (fitted.encode(retained, FeatureCache())["features"] for fitted in (task, blanked))
    assert torch.allclose(task.outputs(weights, before), blanked.outputs(refit.carry(weights), after))
