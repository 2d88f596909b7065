from dataclasses import replace

import pytest
import torch

from rescind.algorithms.federation.scope import Part
from rescind.algorithms.unlearning.stepwise.steps import Step
from rescind.domain.goals import Goal
from support.erasures import records_at
from support.federations import Trained, params_with, selector, visits


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    """A smooth classifier on four clients."""
    model = {"model.head": "mlp", "model.hidden": [12], "model.activation": "smelu"}
    params = params_with({**model, "federation.rounds": 12, "erase.methods": [], "data.splits.holdout": 0.2})
    return Trained(visits(400), params, tmp_path_factory.mktemp("network"))


@pytest.fixture
def suppressing(network):
    """A class that every client holds."""
    return replace(network.erasure(selector("class", "high")), goal=Goal.SUPPRESS)


@pytest.fixture
def step(suppressing):
    """In double precision, as `weights` is."""
    batches = (records_at(suppressing, "c0", part).take(torch.arange(6)) for part in (Part.FORGET, Part.RETAINED))
    return Step(suppressing.model.task, *(batch.replacing(features=batch["features"].double()) for batch in batches))


@pytest.fixture
def weights(network):
    return network.model.weights.double()
