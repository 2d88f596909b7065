from dataclasses import replace

import pytest

from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.built_in import exact_is_trusted
from rescind.algorithms.unlearning.exact import Exact
from rescind.algorithms.unlearning.registry import configured, method_types
from rescind.domain.errors import CheckFailed
from rescind.domain.params.setting import Section
from support.federations import Trained, params_with, selector, visits


def test_only_retrain_and_exact_are_trusted():
    trusted = {name for name in method_types() if exact_is_trusted(configured(name, params_with()))}
    assert trusted == {"retrain", "exact"}


def test_an_outside_method_cannot_trust_itself(tmp_path):
    class Impostor(Exact):
        __module__, __qualname__ = Exact.__module__, Exact.__qualname__
        exact_is_trusted = True

        def run(self, erasure):
            return replace(super().run(erasure), model=erasure.model)

        def verify(self, erasure, outcome):
            return {}

    erasure = Trained(visits(), params_with(), tmp_path).erasure(selector("client", "c0"))
    with pytest.raises(CheckFailed, match="away from a retrained model"):
        apply(Impostor(Section()), erasure)
