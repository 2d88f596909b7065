import pytest

from support.erasures import RETRIEVE, captioned
from support.federations import Trained, params_with, visits

SHORT = {"federation.rounds": 4, "erase.methods": ["federaser"], "data.splits.holdout": 0.25}


@pytest.fixture(scope="session")
def softmax(tmp_path_factory):
    """Every client's records fit in one batch."""
    params = params_with({**SHORT, "model.head": "softmax", "federation.batch_size": 100})
    return Trained(visits(400), params, tmp_path_factory.mktemp("softmax"))


@pytest.fixture(scope="session")
def retrieval(tmp_path_factory):
    params = params_with({**SHORT, **RETRIEVE, "federation.batch_size": 16, "federation.learning_rate": 0.1})
    return Trained(captioned(400), params, tmp_path_factory.mktemp("retrieval"))
