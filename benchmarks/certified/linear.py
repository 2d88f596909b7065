"""What a certificate at ε = 1, δ = 1e-5 costs: a softmax head on ResNet-18 features of CIFAR-10.

Each case's σ comes from a plan on the tuning seed. The reported seeds then erase with `auto`.
"""

import argparse
import tempfile
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.common import TUNING_SEED, federate, mean_of, params_of, read_data, resnet_features, selectors
from benchmarks.recording import PLOTS, write_result
from rescind.algorithms.certification.accountant import PrivacyAccountant
from rescind.algorithms.certification.planner import make_plan, noisy_accuracy
from rescind.algorithms.certification.trainer import train_unnoised
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.scope import Part, Scope
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.method import Erasure
from rescind.algorithms.unlearning.registry import configured, hooks_for
from rescind.reports.tradeoff import draw_tradeoff

PROTOCOL = {
    "model": {"head": "softmax", "fit_on": "public", "clip_norm": 1.0, "ridge": 0.01},
    "data.splits.holdout": 0.0,
    "federation.rounds": 300,
    "certification.erasures": 1,
    "erase.methods": ["r2d", "d2d"],
}
RECORDS, CLIENT = 0.001, 0.1
# The step size may be up to 3.846. Full batches can use nearly all of it; sampled ones keep the default.
FULL_BATCH = {"certification.mode": "full_batch", "federation.learning_rate": 3.8}
SGD = {"certification.mode": "sgd"}
FEDAVG = {"certification.mode": "fedavg", "federation.rounds": 60, "certification.radius": 8}
CASES = {
    "full batch, a quarter of 300": (RECORDS, 0.25, FULL_BATCH),
    "full batch, a quarter of 400": (RECORDS, 0.25, FULL_BATCH | {"federation.rounds": 400}),
    "full batch, 4 erasures": (RECORDS, None, FULL_BATCH | {"certification.erasures": 4}),
    "sgd 1024": (RECORDS, None, SGD | {"federation.batch_size": 1024}),
    "a client, fedavg": (CLIENT, None, FEDAVG),
}
"""The removed fraction, the cost that σ is chosen for (None: the plan's suggestion), and the params."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2], help="none: only show the plans")
    parser.add_argument("--features", type=Path, default=Path("runs/features"), help="where features are cached")
    parser.add_argument("--case", choices=CASES, help="run this one only, and write certified-linear-case.json")
    arguments = parser.parse_args()
    cases = {arguments.case: CASES[arguments.case]} if arguments.case else CASES

    records = cifar_features(arguments.features)
    with tempfile.TemporaryDirectory() as scratch:
        tuning, _ = federate(records, params_of(PROTOCOL | {"seed": TUNING_SEED}), Path(scratch, "tuning"))
        sigmas = {name: choose_sigma(tuning, name) for name in cases}
        runs: dict[str, list[dict[str, Any]]] = {}
        for seed in arguments.seeds:
            federation, subjects = federate(records, params_of(PROTOCOL | {"seed": seed}), Path(scratch, str(seed)))
            for name, (fraction, _, case) in cases.items():
                leaving = selectors("subject", subjects[: ceil(fraction * len(subjects))])
                scope = Scope(forget=selectors("client", ["0"]) if fraction == CLIENT else leaving)
                settings = PROTOCOL | case | {"seed": seed, "certification.sigma": sigmas[name]}
                for method, row in measure(federation, scope, settings, Path(scratch, f"{seed} {name}")).items():
                    runs.setdefault(f"{name}: {method}", []).append(row)
                    print(seed, name, method, row, flush=True)
    if runs:
        means = {name: mean_of(rows) for name, rows in runs.items()}
        result = {"protocol": PROTOCOL, "cases": cases, "seeds": arguments.seeds, "means": means, "runs": runs}
        write_result("certified-linear-case" if arguments.case else "certified-linear", result)


def cifar_features(cache_folder: Path) -> pa.Table:
    table = read_data("cifar10.parquet")
    embeddings = resnet_features(table["image"], cache_folder)
    columns = {"id": table["image_id"], "subject": table["image_id"], "split": table["split"]}
    return pa.table(columns | {"label": table["label_name"], "image_embedding": embeddings})


def choose_sigma(tuning: Federation, name: str) -> float:
    fraction, cost, case = CASES[name]
    plan = make_plan(tuning, params_of(PROTOCOL | case | {"seed": TUNING_SEED}), fraction)
    print(name, f"{plan.accuracy:.4f}", plan.suggested, flush=True)
    if name == "sgd 1024":
        draw_tradeoff(plan, PLOTS / "certified-plan.png")
    chosen = next((option for option in plan.options if option.cost == cost), plan.suggested or plan.configured)
    return chosen.sigma


def measure(federation: Federation, scope: Scope, settings: dict[str, Any], folder: Path) -> dict[str, dict[str, Any]]:
    params, state_store, retained = params_of(settings), StateStore(folder / "trained"), federation.within(scope)
    hooks, sigma = hooks_for(params), params.certification.sigma
    model = train(federation, params, state_store, hooks)

    def accuracy(scored: Model, noise: float = 0.0) -> float:
        return noisy_accuracy(federation, scored, noise, params.seed)

    # Retraining, with its accuracy after every round: cut short, it is exact and needs no noise.
    curve = [0.0]
    retrained = train_unnoised(retained, params, [lambda done: curve.append(accuracy(model.with_weights(done.end)))])
    rows = {}
    for method in ("r2d", "d2d"):
        erasure = Erasure(retained, model, params, state_store.copy_to(folder / method), hooks)
        row = {"removed": retained.count(Part.FORGET), "records": federation.count(), "sigma": sigma}
        row |= {"retrained_without_noise": accuracy(retrained)}
        outcome = apply(configured(method, params), erasure).outcome
        unnoised = replace(model, weights=PrivacyAccountant.load(erasure.state_store).unnoised)
        distance = (unnoised.weights - retrained.weights).norm().item()
        bounds = outcome.guarantee.evidence["releases"][-1]["bounds"]
        rows[method] = row | {
            "guarantee": outcome.guarantee.kind.value,
            "cost": outcome.details["share_of_retraining"],
            "sensitivity": outcome.guarantee.evidence["sensitivity"],
            "markov": bounds.get("markov"),
            # Only full batches make the two runs comparable weight by weight.
            "distance": distance if params.certification.mode == "full_batch" else None,
            "without_noise": accuracy(unnoised),
            "released": accuracy(outcome.model),
            "mean_over_noise": accuracy(unnoised, sigma),
            "retraining_cut_short": curve[outcome.details["rounds"]],
        }
    return rows


if __name__ == "__main__":
    main()
