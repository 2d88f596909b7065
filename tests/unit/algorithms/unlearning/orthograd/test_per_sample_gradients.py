import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from rescind.algorithms.core.task_registry import task_type
from rescind.algorithms.federation.local_sgd import gradient
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.per_sample_gradients import batched_gradients, looped_gradients, per_sample_gradients
from rescind.algorithms.models.retrieval.contrastive import in_batch_losses
from support import classifiers, pairs
from support import tiny_models as tiny
from support.erasures import RETRIEVE, captioned, site_of
from support.federations import federation_of, params_with, visits
from support.networks import BATCHED, NOT_BATCHED
from support.speech import TRANSCRIBE, spoken


def name_of(network):
    return network.digest


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("network", BATCHED, ids=name_of)
def test_each_kind_of_layer_equals_the_loop(network, count):
    weights, batch = network.example(count)
    expected = looped_gradients(network, weights, batch)
    tolerance = 1e-5 if network.digest == "cast" else 1e-11
    for _ in ("checked", "trusted"):
        assert_close(batched_gradients(network, weights, batch), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("network", NOT_BATCHED, ids=name_of)
def test_what_one_pass_cannot_follow_is_looped_and_never_guessed(network):
    weights, batch = network.example()
    assert batched_gradients(network, weights, batch) is None
    jacobian = torch.autograd.functional.jacobian(lambda at: network.losses(at, batch), weights)
    assert_close(torch.cat(per_sample_gradients(network, weights, batch), 1), jacobian)


def test_after_its_first_check_a_batch_takes_one_pass(monkeypatch):
    network, calls = BATCHED[0], []
    weights, batch = network.example(3)
    monkeypatch.setattr(network, "separate_losses", lambda *given: calls.append(1) or network.losses(*given))
    for _ in range(3):
        per_sample_gradients(network, weights, batch)
    assert len(calls) == 1 + 3


def test_no_records_give_no_rows():
    weights, batch = BATCHED[0].example(0)
    assert torch.cat(per_sample_gradients(BATCHED[0], weights, batch), 1).shape == (0, len(weights))


def fitted(rows, overrides, folder):
    """The task, weights off their start, where LoRA's A has no gradient, and four records."""
    params = params_with(overrides)
    federation = federation_of(rows, params, folder)
    task = task_type(params.task).fit(params, federation)
    start = task.initial_weights(0)
    weights = start + 0.05 * torch.randn(len(start), generator=torch.Generator().manual_seed(0))
    return task, weights, site_of(federation, "c0").records(task, Part.RETAINED).take(torch.arange(4))


def assert_routes_agree(task, weights, batch, route=batched_gradients):
    expected = torch.cat(looped_gradients(task, weights, batch, 7), 1)
    assert expected.norm(dim=1).all()
    found = torch.cat(route(task, weights, batch, 7), 1)
    # Some CPUs and GPUs run a backbone in bfloat16.
    tolerance = 0.1 if torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported() else 1e-4
    assert ((found - expected).norm(dim=1) <= tolerance * expected.norm(dim=1)).all()
    of_the_batch = gradient(lambda *given: task.losses(*given).mean(), weights, batch, 7)
    assert (found.mean(dim=0) - of_the_batch).norm() <= tolerance * of_the_batch.norm()


@pytest.mark.parametrize(
    ("rows", "overrides"),
    [
        (visits, {}),
        (visits, {"model.head": "softmax"}),
        (visits, {"model.head": "mlp", "model.hidden": [5, 4]}),
        (classifiers.swatches, {"model.head": "cnn", "model.image_size": 8}),
        (captioned, RETRIEVE),
        (captioned, {**RETRIEVE, "model.lora.train_a": True}),
        (spoken, TRANSCRIBE),
        (spoken, {**TRANSCRIBE, "model.speech.train_a": False}),
    ],
)
def test_every_head_and_task_takes_one_pass(rows, overrides, tmp_path):
    assert_routes_agree(*fitted(rows(60), overrides, tmp_path))


def test_a_linearised_network_is_served_too(tmp_path):
    linearised = {"model.head": "mlp", "model.linearise": True, "model.fit_on": "public", "model.pretrain_steps": 2}
    assert_routes_agree(*fitted(visits(200), linearised, tmp_path), route=per_sample_gradients)


@pytest.mark.parametrize("how", ["lora", "last_block"])
@pytest.mark.parametrize("build", [classifiers.resnet, classifiers.vit])
def test_a_fine_tuned_backbone_takes_one_pass(build, how, tmp_path, tmp_path_factory):
    overrides = classifiers.fine_tuned(build, tmp_path_factory, how) | {"model.lora.train_a": how == "lora"}
    assert_routes_agree(*fitted(classifiers.swatches(30), overrides, tmp_path))


@pytest.mark.parametrize("build", [tiny.open_clip_clip, tiny.transformers_siglip])
@pytest.mark.parametrize("lora", [{"depth": 1}, {"depth": "all", "layers": "all", "train_a": True}])
def test_adapters_inside_two_towers_take_one_pass(build, lora, tmp_path, tmp_path_factory):
    rows = pa.table({"image": tiny.pictures(6), "captions": tiny.captions(6)})
    task = pairs.fitted(pairs.federation_of(rows, tmp_path), str(tiny.saved(build, tmp_path_factory)), **lora)
    assert_routes_agree(task, pairs.moved_weights(task), pairs.records_of(task, rows))


def test_a_pairs_gradient_is_that_of_the_whole_loss_through_its_own_embeddings(tmp_path):
    task, weights, batch = fitted(captioned(60), RETRIEVE, tmp_path)
    inputs = {"image": batch["image"], "text": task.drawn_captions(batch, 0)}

    def loss(own, pair):
        is_own = (torch.arange(len(batch)) == pair)[:, None]
        sides = [torch.where(is_own, *(task.embed(at, *side) for at in (own, weights))) for side in inputs.items()]
        return in_batch_losses(*sides, batch["image_key"], task.lora.logit_scale).sum()

    expected = torch.stack([torch.func.grad(loss)(weights, pair) for pair in range(len(batch))])
    assert_close(torch.cat(per_sample_gradients(task, weights, batch), 1), expected, rtol=1e-4, atol=1e-5)
    assert_close(task.separate_losses(weights, batch), task.losses(weights, batch))


@pytest.mark.parametrize("network", BATCHED, ids=lambda network: network.digest)
def test_no_rule_asks_for_a_batch_of_outer_products(network):
    """On CUDA, torch would need a C compiler for it."""
    with torch.profiler.profile(record_shapes=True) as profile:
        batched_gradients(network, *network.example())
    assert not [one for one in profile.events() if one.name == "aten::bmm" and one.input_shapes[0][2] == 1]
