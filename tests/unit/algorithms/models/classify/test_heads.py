import numpy as np
import pyarrow as pa
import pytest
import torch

from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.classify.heads import smelu
from rescind.algorithms.models.classify.pixels import read_pixels
from rescind.algorithms.models.closed_form import is_closed_form
from rescind.domain.errors import InputError
from support.federations import Trained, params_with, visits
from support.pictures import PIXELS, digit_images, png

QUICK = {"federation.rounds": 12, "federation.batch_size": 16, "erase.methods": []}


@pytest.mark.parametrize(
    ("head", "activation"),
    [("ridge", "relu"), ("softmax", "relu"), ("mlp", "relu"), ("mlp", "smelu"), ("cnn", "relu"), ("cnn", "smelu")],
)
def test_each_head_learns_digits_from_pixels_and_survives_saving(tmp_path, head, activation):
    params = params_with({**PIXELS, **QUICK, "model.head": head, "model.activation": activation})
    trained = Trained(digit_images(), params, tmp_path)
    model, rows = trained.model, trained.federation.server.rows(Part.TEST)
    predicted = model.task.predict(model.weights, rows.select(["image"]))
    assert np.mean(np.array(predicted["prediction"]) == rows["label"].to_pylist()) > 0.8

    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")
    assert (loaded.digest, loaded.rounds) == (model.digest, model.rounds)
    np.testing.assert_equal(loaded.task.predict(loaded.weights, rows), predicted)


def test_smelu_has_the_stated_values_and_a_continuous_derivative():
    points = torch.tensor([-3.0, -1.0, 0.0, 0.5, 1.0, 3.0], requires_grad=True)
    values = smelu(points)
    assert values.tolist() == [0, 0, 0.25, 0.5625, 1, 3]
    assert torch.autograd.grad(values.sum(), points)[0].tolist() == [0, 0, 0.5, 0.75, 1, 1]


def test_pixels_come_channel_after_channel():
    image = np.zeros((8, 8, 3))
    image[1, 2] = (255, 51, 0)
    expected = np.zeros((3, 8, 8))
    expected[:, 1, 2] = (1, 0.2, 0)
    np.testing.assert_array_equal(read_pixels([png(image)], 8, 3), [expected.ravel()])
    np.testing.assert_array_equal(read_pixels([png(np.full((5, 31), 51))], 9, 1), np.full((1, 81), 0.2))


def test_a_cnn_takes_colour_and_a_side_that_does_not_halve_evenly(tmp_path):
    params = params_with({**QUICK, "model.head": "cnn", "model.image_size": 9, "federation.rounds": 0})
    model = Trained(digit_images(60), params, tmp_path).model
    assert len(model.task.predict(model.weights, digit_images(3))["prediction"]) == 3
    assert model.task.predict(model.weights, digit_images(3).slice(0, 0))["prediction"] == []


@pytest.mark.parametrize("head", ["ridge", "softmax"])
def test_clipping_shortens_long_vectors_and_leaves_the_others(tmp_path, head):
    settings = {**QUICK, "model.head": head, "federation.rounds": 0}
    features = []
    for name, limit in (("free", None), ("clipped", 1.4)):
        trained = Trained(visits(), params_with({**settings, "model.clip_norm": limit}), tmp_path / name)
        features.append(trained.federation.server.records(trained.model.task, Part.TEST)["features"].double())
    free, clipped = features
    lengths = free.norm(dim=1, keepdim=True)
    assert lengths.min() < 1.4 < lengths.max()
    assert clipped.norm(dim=1).max() <= 1.4
    torch.testing.assert_close(clipped, free * (1.4 / lengths).clamp(max=1), rtol=1e-5, atol=0)
    assert not is_closed_form(trained.params)


@pytest.mark.parametrize(
    ("records", "settings", "message"),
    [
        (visits(40), {"model.head": "cnn", "model.image_size": 8}, "has no images"),
        (digit_images(40), {"model.head": "cnn"}, "needs an image_size"),
        (digit_images(40), {}, r"model\.backbone.*model\.image_size"),
        (digit_images(40), {"model.image_size": 224}, "150,528 values"),
        (digit_images(40), {**PIXELS, "model.filters": []}, "filters must be"),
        (digit_images(40).set_column(5, "image", pa.array([b"text"] * 40)), PIXELS, "Row 1 .* damaged"),
    ],
)
def test_settings_that_do_not_suit_the_data_are_explained(tmp_path, records, settings, message):
    with pytest.raises(InputError, match=message):
        Trained(records, params_with({**QUICK, **settings}), tmp_path)
