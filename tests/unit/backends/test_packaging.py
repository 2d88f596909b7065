"""The scorer that travels with a table's model gives what Rescind itself does."""

import pandas as pd
import pytest

from rescind.backends.predictor import Predictor
from rescind.backends.serving.rescind_table import TableScorer
from rescind.backends.tracking.packaging import table_description
from rescind.backends.tracking.pyfunc import _Pyfunc
from support import user_models
from support.erasures import captioned
from support.federations import Trained, costs, params_with, visits

ODD_ROWS = {
    "level": [" 1.5 ", "n/a", "$2", None, "1e-1"],
    "stamp": [1e9, 1e9 + 1, float("nan"), 1e9, 1e9],
    "dose": [None, 1, 2, 0.5, 0],
    "ward": [" a", "unheard of", None, "e", "A"],
    "count": [1, 2, 3, 4, 5],
}
MODELS = {
    "ridge": (visits, {}),
    "kernel": (visits, {"model.head": "kernel"}),
    "kernel regression": (costs, {"task": "regress", "model.head": "kernel"}),
    "clipped": (visits, {"model.head": "softmax", "model.clip_norm": 0.5}),
    "mlp": (visits, {"model.head": "mlp", "model.hidden": [5, 4]}),
    "smooth": (visits, {"model.head": "mlp", "model.activation": "smelu"}),
    "factory": (visits, {"model.factory": f"{user_models.HERE}:normalised"}),
    "regression": (costs, {"task": "regress", "model.head": "mlp"}),
    "embeddings": (captioned, {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_light_scorer_predicts_as_rescind_does(tmp_path, name):
    make, settings = MODELS[name]
    model = Trained(make(), params_with({"federation.rounds": 2, **settings}), tmp_path).model
    predictor = Predictor(model, {})
    model.save(folder := tmp_path / "model")
    model.task.export_for_serving(model.weights, folder)
    light = TableScorer(folder, {"columns": predictor.source_names, "table": table_description(predictor)})
    frames = [make().to_pandas().rename(columns=lambda name: name.removeprefix("feature:"))]
    for frame in frames + [pd.DataFrame(ODD_ROWS)] * (name != "embeddings"):
        pd.testing.assert_frame_equal(light(frame), _Pyfunc(predictor).predict(frame), check_dtype=False, atol=1e-5)
