"""After an inexact erasure, nothing that was fitted on the erased rows remains."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from rescind.algorithms.federation.fedavg import average, collect_gradients
from rescind.algorithms.models.classify.task import Classify
from rescind.algorithms.unlearning.fedremoval.gradients import FinalGradients
from rescind.algorithms.unlearning.history import History
from rescind.algorithms.unlearning.method import Outcome, empirical
from rescind.algorithms.unlearning.refit import refitted
from rescind.domain.errors import RetrainNeeded
from support.erasures import outcome_of, record_selectors, with_lock
from support.federations import Trained, params_with, selector, visits

LEAVER = selector("subject", "s0")
ALL_TRAIN = {"data.splits.test": 0, "data.splits.public": 0, "data.splits.holdout": 0, "federation.rounds": 3}
HEADS = [{"model.head": "softmax"}, {"model.head": "mlp"}, {"model.solver": "fedavg"}]


def with_cells(records, **cells):
    """The leaver's two records get these values."""
    for name, values in cells.items():
        column = pa.array([*values, *records[f"feature:{name}"].to_pylist()[2:]])
        records = records.set_column(records.column_names.index(f"feature:{name}"), f"feature:{name}", column)
    return records


RECORDS = with_cells(visits(200), level=[5432.1, None], dose=[77.0, 78.0], ward=["rare", "rare"])


def unchanged(erasure):
    return refitted(erasure, Outcome(erasure.model, empirical(""))).model


@pytest.mark.parametrize("head", HEADS, ids=str)
def test_the_scaler_is_a_retraining_s_and_the_other_records_outputs_stay(tmp_path, head):
    erasure = Trained(RECORDS, params_with(ALL_TRAIN | head), tmp_path).erasure(LEAVER)
    old, new = erasure.model, unchanged(erasure)
    ours, fresh = new.task.preprocessor, Classify.fit(erasure.params, erasure.federation).preprocessor
    assert (
        (ours.means, ours.gains)
        == (fresh.means, fresh.gains)
        != (old.task.preprocessor.means, old.task.preprocessor.gains)
    )
    assert ours.flagged_numbers == fresh.flagged != old.task.preprocessor.flagged
    assert "rare" in str(old.task.to_json()) and "rare" not in str(new.task.to_json())
    before, after = (model.task.predict(model.weights, RECORDS[2:]) for model in (old, new))
    for name in ("score_low", "score_mid", "score_high"):
        np.testing.assert_allclose(after[name], before[name], atol=1e-5)

    first_layer = next(iter(new.task.layout.unflatten(new.weights).values()))
    blanked = [value is None for values in (ours.flagged, *ours.vocabularies) for value in values]
    assert sum(blanked) == 2 and not first_layer[:, len(ours.means) : -1][:, blanked].any()


def test_the_stored_state_and_the_lock_follow_the_weights(tmp_path):
    erasure = with_lock(Trained(RECORDS, params_with(ALL_TRAIN | HEADS[2]), tmp_path).erasure(LEAVER))
    model = unchanged(erasure)
    torch.testing.assert_close(list(History().checkpoints(erasure.state_store))[-1][1], model.weights)
    stored = FinalGradients().gradient(erasure.state_store, erasure.federation)
    torch.testing.assert_close(stored, average(collect_gradients(erasure.federation, model).values()))
    (basis,) = model.lock.basis
    torch.testing.assert_close(basis.T @ basis, torch.eye(3, dtype=basis.dtype))
    torch.testing.assert_close(model.lock.project(model.weights), model.weights)


def test_a_column_that_only_the_erased_person_made_categorical_needs_retraining(tmp_path):
    erasure = Trained(with_cells(visits(200), count=["<5", "3"]), params_with(ALL_TRAIN | HEADS[0]), tmp_path).erasure(
        LEAVER
    )
    with pytest.raises(RetrainNeeded, match="read as numbers"):
        refitted(erasure, outcome_of("finetune", erasure))


def test_a_scaler_of_the_public_records_is_left_as_it_is(tmp_path):
    trained = Trained(visits(), params_with({"model.head": "softmax", "model.fit_on": "public"}), tmp_path)
    erasure = trained.erasure(*record_selectors(trained.federation, "c0", 5))
    assert unchanged(erasure) is erasure.model
