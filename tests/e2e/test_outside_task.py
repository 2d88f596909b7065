"""A task from another package, through the installed command."""

import json

import numpy as np
import pandas as pd
import pytest

from support.manual import CHECKOUT
from support.programs import install_beside
from support.workspaces import run


@pytest.mark.slow
def test_it_is_trained_validated_and_erased_from_like_any_other(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(install_beside(CHECKOUT / "examples/rescind-novelty", tmp_path)))
    random = np.random.default_rng(0)
    readings = pd.DataFrame(random.normal(size=(400, 2)) @ random.normal(size=(2, 5)), columns=list("abcde"))
    readings.assign(subject=readings.index // 2, e="high").to_csv(tmp_path / "words.csv", index=False)
    readings.assign(subject=readings.index // 2).to_csv(tmp_path / "readings.csv", index=False)
    pd.concat([readings[:1], readings[:1].add([3, -3, 3, 3, 0])]).to_csv(tmp_path / "new.csv", index=False)

    def rescind(*arguments, status=0):
        return run("rescind", *arguments, cwd=tmp_path, status=status)

    init = ("init", "odd", "--task", "novelty", "--set", "pool.backend=local", "--data")
    assert "novelty needs a number in every cell of 'e'" in rescind(*init, "words.csv", status=2).stderr
    rescind(*init, "readings.csv")
    rescind("-C", "odd", "train")
    rescind("-C", "odd", "request", "add", "--client", "3")
    assert "and the task is novelty" in rescind("-C", "odd", "erase", "--method", "exact", status=2).stderr
    rescind("-C", "odd", "erase")
    receipt = json.loads(rescind("-C", "odd", "receipt", "show", "R1", "--json").stdout)
    assert (receipt["method"], receipt["guarantee"]["kind"]) == ("retrain", "exact")
    usual, odd = (row["novelty"] for row in json.loads(rescind("-C", "odd", "predict", "new.csv", "--json").stdout))
    assert odd > 100 * usual
