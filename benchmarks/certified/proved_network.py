"""Where a certificate on a network is bearable: a smooth MLP that tells the letters A to M from N to Z.

RESCIND_DATA=FOLDER python -m benchmarks.certified.proved_network
"""

import argparse
from itertools import product
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.common import federate, mean_of, params_of, read_data, selectors
from benchmarks.recording import write_result
from rescind.algorithms.certification.planner import make_plan, noisy_accuracy
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.method import Erasure
from rescind.algorithms.unlearning.registry import configured, hooks_for
from rescind.domain.certificates import recompute

SHARED = {
    "model": {"fit_on": "public", "clip_norm": 1.4},
    "data.splits.holdout": 0.0,
    "certification": {"mode": "full_batch", "erasures": 1},
    "erase.methods": ["r2d"],
}
NETWORK = {"model.head": "mlp", "model.activation": "smelu", "model.hidden": [32], "certification.radius": 100}
CASES = {
    **{f"network, {rounds} rounds": NETWORK | {"federation.rounds": rounds} for rounds in (20, 100, 400)},
    "linear head, 400 rounds": {"model.head": "softmax", "model.ridge": 0.01, "federation.rounds": 400},
}
UNCERTIFIED = {"model.head": "mlp", "model.hidden": [32], "model.ridge": 1e-4, "federation.learning_rate": 0.5}
SHARES, COST = (0.0001, 0.001), 0.5


def letters() -> pa.Table:
    table = read_data("letters.parquet")
    ids, labels = table["glyph_id"].cast(pa.string()), np.where(np.array(table["letter"]) < "N", "A to M", "N to Z")
    features = {f"feature:{name}": table[name] for name in table.column_names if name.startswith("x")}
    return pa.table({"id": ids, "subject": ids, "split": table["split"], "label": labels, **features})


def measure(federation: Federation, subjects: list[str], settings: dict[str, Any], share: float) -> dict[str, Any]:
    """σ is what the plan gives for rewinding half of the rounds. It follows from the params and counts alone."""
    plan = make_plan(federation, params_of(settings), share)
    option = next(option for option in plan.options if option.cost == COST)
    params = params_of(settings | {"certification.sigma": max(option.sigma, 1e-6)})
    retained = federation.within(Scope(forget=selectors("subject", subjects[: ceil(share * len(subjects))])))
    with TemporaryDirectory() as folder:
        model = train(federation, params, state_store := StateStore(Path(folder)), hooks_for(params))
        outcome = apply(
            configured("r2d", params), Erasure(retained, model, params, state_store, hooks_for(params))
        ).outcome
    assert not recompute(outcome.guarantee.evidence).errors
    figures = {"removed": plan.removed, "sigma": params.certification.sigma, "guarantee": outcome.guarantee.kind}
    return figures | {"without noise": plan.accuracy, "with noise": option.accuracy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="settings were chosen on seed 100")
    seeds, runs = parser.parse_args().seeds, dict[str, list[dict[str, Any]]]()
    for seed in seeds:
        with TemporaryDirectory() as folder:
            federation, subjects = federate(letters(), params_of(SHARED | {"seed": seed}), Path(folder, "shards"))
            for (name, case), share in product(CASES.items(), SHARES):
                row = measure(federation, subjects, SHARED | case | {"seed": seed}, share)
                runs.setdefault(f"{name}, {share:.2%}", []).append(row)
            free = train(federation, params_of(UNCERTIFIED | {"seed": seed}), StateStore(Path(folder, "state")))
            runs.setdefault("uncertified network", []).append({"accuracy": noisy_accuracy(federation, free, 0, seed)})
    means = {name: mean_of(rows) for name, rows in runs.items()}
    print(*means.items(), sep="\n")
    write_result("certified-network", {"seeds": seeds, "cases": CASES, "means": means, "runs": runs})


if __name__ == "__main__":
    main()
