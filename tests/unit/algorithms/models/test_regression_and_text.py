import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn.linear_model import Ridge

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.evaluation.metrics import measure_utility
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.backbones.sentences import load_sentence_encoder
from support import tiny_models
from support.erasures import captioned, outcome_of, site_of
from support.federations import Trained, costs, params_with, selector, visits


def training_rows(run):
    return pa.concat_tables(site_of(run.federation, name).rows(Part.RETAINED) for name in run.federation.clients())


def predictions(model, rows):
    return model.task.predict(model.weights, rows)["prediction"]


def test_the_linear_regression_is_scikit_learns(tmp_path):
    run = Trained(costs(), params_with({"task": "regress"}), tmp_path)
    rows = training_rows(run)
    features, amounts = (
        run.model.task.encode(rows, FeatureCache())["features"].numpy(),
        rows["label"].cast("float64").to_numpy(),
    )
    theirs = Ridge(run.params.model.ridge * len(rows), fit_intercept=False).fit(features, amounts - amounts.mean())
    assert predictions(run.model, rows) == pytest.approx(theirs.predict(features) + amounts.mean(), abs=1e-6)


@pytest.mark.parametrize("head", ["ridge", "mlp"])
def test_a_regression_is_scored_in_the_labels_units(tmp_path, head):
    run = Trained(costs(), params_with({"task": "regress", "model.head": head}), tmp_path)
    rows = run.federation.server.rows(Part.TEST)
    amounts = rows["label"].cast("float64").to_numpy()
    errors = predictions(run.model, rows) - amounts
    expected = {
        "rmse": np.sqrt(np.mean(errors**2)),
        "mae": np.abs(errors).mean(),
        "r2": 1 - np.mean(errors**2) / amounts.var(),
    }
    found = measure_utility(run.federation, run.model).metrics["test"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert found["r2"] > 0.9


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(tiny_models.saved(tiny_models.sentence_encoder, tmp_path_factory))


def noted():
    """The label shows in the notes alone, and some notes are blank."""
    rows, words = visits(240), {"low": "red dog", "mid": "green cat runs", "high": "the blue bird"}
    notes = [
        f"{words[label]} {tiny_models.WORDS[row % 14]}" if row % 20 else ""
        for row, label in enumerate(rows["label"].to_pylist())
    ]
    return rows.select(["id", "subject", "client", "label", "feature:stamp"]).append_column(
        "text:notes", pa.array(notes)
    )


def test_a_text_is_learned_beside_the_other_columns_and_erased_exactly(tmp_path, encoder):
    params = params_with({"data.text": ["notes"], "model.text_encoder": encoder})
    run = Trained(noted(), params, tmp_path / "all")
    assert measure_utility(run.federation, run.model).test > 0.8
    outcome = outcome_of("exact", run.erasure(selector("client", "c1")))
    kept = (
        run.federation.server.rows(Part.TEST)["id"].to_pylist()
        + run.federation.server.rows(Part.PUBLIC)["id"].to_pylist()
    )
    fresh = Trained(
        noted().filter((pc.field("client") != "c1") | pc.field("id").isin(kept)), params, tmp_path / "fresh"
    )
    assert (
        (outcome.model.weights - fresh.model.weights).abs().max()
        < 1e-6
        < (run.model.weights - fresh.model.weights).abs().max()
    )
    assert "backbone" in outcome.guarantee.statement


def test_a_texts_embedding_does_not_depend_on_its_neighbours(encoder):
    embed = load_sentence_encoder(encoder).embed
    assert embed(["red dog"])[0].equal(embed(["the blue bird flies on snow", "red dog"])[1])


def test_a_classifier_reads_text_embeddings(tmp_path):
    rows = captioned().drop_columns("text_embedding").rename_columns({"image_embedding": "text_embedding"})
    run = Trained(rows, params_with(), tmp_path)
    assert measure_utility(run.federation, run.model).test > 0.7
