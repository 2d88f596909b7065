"""A user's own module, loss and optimiser, each against plain PyTorch."""

import shutil

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig, batches, train_locally
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.classify import user_code
from rescind.algorithms.unlearning.refit import refitted
from rescind.domain.errors import InputError
from support import classifiers, user_models
from support.erasures import captioned, outcome_of, site_of
from support.federations import Trained, params_with, selector, visits

NUMBERS = visits().select(["id", "subject", "client", "label", "feature:level", "feature:count"])


def trained(folder, name, records=None, **settings):
    chosen = {"model.factory": f"{user_models.HERE}:{name}", "federation.rounds": 3, **settings}
    return Trained(visits() if records is None else records, params_with(chosen), folder)


def records_of(run, client="c1"):
    return site_of(run.federation, client).records(run.model.task)


def as_module(name, model):
    task = model.task
    module = getattr(user_models, name)(task.blueprint.input_shape[0], len(task.classes))
    module.load_state_dict(task.layout.unflatten(model.weights), strict=False)
    return module


def inputs_of(task, records):
    return records["features"][:, :-1] * task.preprocessor.unit


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_round_is_what_torchs_optimiser_does(tmp_path, optimizer):
    settings = {"optimizer": optimizer, "weight_decay": 0.1, "lr_schedule": "cosine", "learning_rate": 0.02}
    run = trained(tmp_path, "plain", **{f"federation.{key}": value for key, value in settings.items()})
    task, records, module = run.model.task, records_of(run), as_module("plain", run.model)
    schedule = LocalTrainingConfig.of(run.params, task)
    # Halfway through three rounds, the cosine is halfway between the rate and its twentieth.
    stepper = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[optimizer](
        module.parameters(), 0.0105, weight_decay=0.1
    )
    for batch, _ in batches(records, schedule, 1):
        stepper.zero_grad()
        cross_entropy(module(inputs_of(task, batch)), batch["label"]).backward()
        stepper.step()
    found = train_locally(task, run.model.weights, records, schedule, 1)
    assert_close(found, task.layout.flatten(module.state_dict()), rtol=0, atol=1e-5)
    assert (found - run.model.weights).abs().max() > 1e-3


def test_dropout_works_in_training_only_and_is_keyed_by_the_seed(tmp_path):
    run = trained(tmp_path, "normalised")
    task, weights, records = run.model.task, run.model.weights, records_of(run)
    assert len({task.objective(weights, records, seed).item() for seed in (1, 2, 1)}) == 2
    expected = as_module("normalised", run.model).eval()(inputs_of(task, records))
    assert_close(task.outputs(weights, records["features"]), expected)


@pytest.mark.parametrize("method", ["gradascent", "finetune", "ease", "retrain"])
def test_after_any_erasure_batch_norm_describes_the_retained_records_alone(tmp_path, method):
    run = trained(tmp_path, "normalised", **{"federation.batch_size": 1000})
    erasure = run.erasure(selector("class", "high"))
    model = outcome_of(method, erasure).model
    module = as_module("normalised", model)

    def mean_input(federation):
        held = [site_of(federation, client).records(model.task) for client in federation.clients()]
        return module[0](torch.cat([inputs_of(model.task, records) for records in held])).mean(dim=0)

    assert_close(module[1].running_mean, mean_input(erasure.federation), rtol=0, atol=1e-5)
    assert (module[1].running_mean - mean_input(run.federation)).abs().max() > 0.01


def test_frozen_parameters_stay_even_under_weight_decay(tmp_path):
    model = trained(tmp_path, "partly_frozen", **{"federation.weight_decay": 0.1}).model
    start, end = (model.task.layout.unflatten(one) for one in (model.task.initial_weights(0), model.weights))
    assert [name for name in start if torch.allclose(start[name], end[name], atol=1e-7)] == ["0.weight", "0.bias"]


@pytest.mark.parametrize(
    ("name", "records", "settings"),
    [
        ("convolutional", classifiers.swatches(), {"model.image_size": 8}),
        ("normalised", captioned(), {"federation.learning_rate": 0.3}),
    ],
)
def test_it_learns_from_images_and_embeddings(tmp_path, name, records, settings):
    run = trained(tmp_path, name, records, **{"federation.rounds": 15, "federation.batch_size": 16}, **settings)
    tests = run.federation.server.records(run.model.task, Part.TEST)
    assert run.model.task.assess(run.model.weights, tests).metrics["accuracy"].mean() > 0.7


@pytest.mark.parametrize("loss", [f"{user_models.HERE}:mean_focal_loss", "torch.nn:MultiMarginLoss"])
def test_a_users_loss_trains_and_the_attacks_still_read_cross_entropy(tmp_path, loss):
    run = trained(tmp_path, "plain", **{"model.loss": loss})
    task, weights, records = run.model.task, run.model.weights, records_of(run)
    outputs = task.outputs(weights, records["features"])
    theirs = torch.nn.MultiMarginLoss() if loss.startswith("torch") else user_models.mean_focal_loss
    assert_close(task.objective(weights, records), theirs(outputs, records["label"]))
    assert_close(task.assess(weights, records).losses, cross_entropy(outputs, records["label"], reduction="none"))


def test_class_weights_are_scikit_learns_and_are_fitted_again_after_an_erasure(tmp_path):
    from sklearn.utils.class_weight import compute_class_weight

    run = trained(tmp_path, "plain", **{"model.class_weight": "balanced"})
    erasure = run.erasure(selector("client", "c0"))
    for federation, task in [
        (run.federation, run.model.task),
        (erasure.federation, refitted(erasure, outcome_of("finetune", erasure)).model.task),
    ]:
        labels = torch.cat([site_of(federation, one).records(task)["label"] for one in federation.clients()]).numpy()
        expected = compute_class_weight("balanced", classes=torch.arange(3).numpy(), y=labels)
        assert task.preprocessor.class_weights == pytest.approx(expected)
    records = records_of(run)
    outputs, weights = (
        run.model.task.outputs(run.model.weights, records["features"]),
        run.model.task.preprocessor.class_weights,
    )
    expected = cross_entropy(outputs, records["label"], torch.tensor(weights), reduction="none")
    assert_close(run.model.task.losses(run.model.weights, records), expected)


def test_a_checkpoint_predicts_as_its_own_module_does_and_may_not_change(tmp_path):
    torch.save((module := user_models.normalised(2, 3).eval()).state_dict(), path := tmp_path / "theirs.pt")
    run = trained(tmp_path, "normalised", NUMBERS, **{"model.checkpoint": str(path), "federation.rounds": 0})
    assert run.params.imports_model
    raw = torch.tensor([NUMBERS[f"feature:{name}"].cast("float32").to_pylist() for name in ("level", "count")]).T
    found = run.model.task.predict(run.model.weights, NUMBERS)
    assert_close(torch.as_tensor(found["score_high"]).float(), module(raw).softmax(dim=1)[:, 0])
    torch.save(user_models.normalised(2, 3).state_dict(), path)
    with pytest.raises(InputError, match="has changed since training"):
        run.model.task.initial_weights(0)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"0.weight": Trap()}, tmp_path / "theirs.pt")
    with pytest.raises(InputError, match="no state dict"):
        trained(tmp_path, "plain", NUMBERS, **{"model.checkpoint": str(tmp_path / "theirs.pt")})
    assert not (tmp_path / "sprung").exists()


def test_a_model_is_refused_once_its_factorys_source_has_changed(tmp_path):
    source = shutil.copy(user_models.HERE, tmp_path / "theirs.py")
    run = trained(tmp_path, "", **{"model.factory": f"{source}:plain"})
    run.model.save(tmp_path / "model")
    source.write_text(source.read_text().replace("Tanh", "ReLU"))
    user_code._imported.cache_clear()  # as in a new process
    assert (
        user_code.UserCode.named("model.factory", f"{source}:plain").digest != run.model.task.sources["model.factory"]
    )
    with pytest.raises(InputError, match=r"source of model\.factory .* has changed"):
        Model.load(tmp_path / "model").task.initial_weights(0)


@pytest.mark.parametrize(
    ("name", "message"),
    [("too_wide", "must give 3 outputs"), ("no_module", "returned a list"), ("absent", "cannot be imported")],
)
def test_a_factory_that_does_not_fit_is_refused_with_the_reason(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        trained(tmp_path, name)
