"""docs/methods.md says of each method what the method itself declares and refuses."""

import re

import pytest

from rescind.algorithms.unlearning.apply import model_errors
from rescind.algorithms.unlearning.method import ALL_TASKS
from rescind.algorithms.unlearning.registry import configured, method_types
from rescind.domain.goals import Goal
from rescind.domain.params.parser import as_values
from rescind.domain.requests import RequestKind
from support.certified import CERTIFIED
from support.federations import Trained, params_with, selector, visits
from support.manual import DOCS, table

PAGE = DOCS / "methods.md"
ROWS = {row["Method"]: row for row in table(PAGE, "Method")}

RETRIEVE, TRANSCRIBE = ({"task": task, "model.backbone": "any"} for task in ("retrieve", "transcribe"))
MODELS = {
    "closed form": {},
    "ridge": {"model.solver": "fedavg"},
    "softmax": {"model.head": "softmax"},
    "mlp": {"model.head": "mlp"},
    "linearised": {"model.head": "mlp", "model.linearise": True, "model.fit_on": "public"},
    "fine-tuned": {"model.head": "softmax", "model.backbone": "any", "model.fine_tune": "lora"},
    "descent": CERTIFIED,
    "residual": CERTIFIED | {"certification.mode": "residual"},
    "retrieve": RETRIEVE,
    "retrieve in blocks": RETRIEVE | {"model.lora.depth": 1},
    "transcribe": TRANSCRIBE,
    "own classifier": {"model.head": "pretrained", "model.backbone": "any", "federation.rounds": 0},
    "own retrieve": RETRIEVE | {"federation.rounds": 0},
    "own transcribe": TRANSCRIBE | {"federation.rounds": 0},
}
PARAMS = {model: params_with(overrides) for model, overrides in MODELS.items()}
ALL, OWN = set(MODELS), {"own classifier", "own retrieve", "own transcribe"}
MODELS_THAT_MEET = {
    "trained here": ALL - OWN,
    "closed form": {"closed form"},
    "squared loss or residual mode": {"closed form", "ridge", "linearised", "residual"},
    "certified descent": {"descent"},
    "rounds": ALL - OWN - {"closed form", "descent", "residual"},
    "probabilities": ALL - {"closed form", "ridge", "linearised"},
    "output adapters": ALL - {"retrieve in blocks"},
    "hidden layer": {"mlp", "fine-tuned", "own classifier"},
    "trained weights": ALL - {"own retrieve", "own transcribe"},
    "retained set": ALL,
}

each_method = pytest.mark.parametrize("name", ROWS)


def listed(cell, everything=()):
    return set(everything) if cell == "all" else set(filter(None, cell.split(", ")))


def served(name):
    return {model for model, params in PARAMS.items() if not model_errors(configured(name, params), params)}


def test_every_method_has_a_row():
    assert list(ROWS) == list(method_types())


def test_every_term_is_explained():
    for column, legend in (("Needs", "Need"), ("Training stores", "Stored")):
        used = {term for row in ROWS.values() for term in listed(row[column])}
        assert used == {row[legend] for row in table(PAGE, legend)}


@each_method
def test_a_row_is_what_the_method_declares(name):
    row, kind = ROWS[name], method_types()[name]
    assert listed(row["Tasks"], ALL_TASKS) == set(kind.tasks)
    assert listed(row["Requests"], RequestKind) == set(kind.kinds)
    assert {"yes": set(Goal), "": {Goal.MATCH_RETRAIN}}[row["Suppress"]] == set(kind.goals)
    assert (row["At best"], row["Who takes part"]) == (kind.guarantee, kind.contacts)
    shown = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", row["Cost"])}
    assert shown == {key: as_values(kind.config_type())[key] for key in shown}


@each_method
def test_a_method_serves_just_the_models_that_meet_its_needs(name):
    of_its_tasks = {model for model in MODELS if PARAMS[model].task in method_types()[name].tasks}
    assert served(name) == of_its_tasks.intersection(*(MODELS_THAT_MEET[need] for need in listed(ROWS[name]["Needs"])))


@each_method
def test_training_stores_what_the_row_says(name):
    hooks = {one.name for model in served(name) for one in configured(name, PARAMS[model]).hooks(PARAMS[model])}
    assert listed(ROWS[name]["Training stores"]) == hooks


def test_just_those_that_need_a_retained_set_refuse_a_holder_without_one(tmp_path):
    params = params_with({"model.head": "mlp", "federation.rounds": 1, "data.splits.public": 0})
    erasure = Trained(visits(200), params, tmp_path).erasure(selector("client", "c0"))
    refusing = {name for name in ROWS if configured(name, params).request_errors(erasure)}
    assert refusing == {name for name, row in ROWS.items() if "retained set" in listed(row["Needs"])}
