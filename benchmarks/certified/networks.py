"""r2d against d2d on smooth networks, where nothing is proved, over the number of rounds K.

So that weights can be compared, seeded draws stand in for the secret ones: each run takes, for each slot of a batch,
the first record of the same sequence that it still holds. d2d's K rounds get the draws of training's last K.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.common import TUNING_SEED, changes_of, federate, mean_of, params_of, read_data, selectors
from benchmarks.recording import PLOTS, write_result
from rescind.algorithms.certification import rounds
from rescind.algorithms.certification.accountant import PrivacyAccountant
from rescind.algorithms.certification.trainer import train_unnoised
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.evaluation.membership import attack
from rescind.algorithms.evaluation.metrics import measure_utility, membership_scores
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.scope import Part, Scope
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.method import Erasure
from rescind.algorithms.unlearning.registry import configured, hooks_for
from rescind.domain.params import Params

PROTOCOL = {
    "model": {"activation": "smelu", "fit_on": "public", "ridge": 1e-4},
    "certification": {"mode": "sgd", "sigma": 0.001, "erasures": 1},
    "data.splits": {"holdout": 0.15},
    "federation.clients": 2,
    "erase.methods": ["r2d", "d2d"],
}
MLP = {"model.head": "mlp", "federation.batch_size": 256, "federation.learning_rate": 0.5, "federation.rounds": 1000}
CNN = {"model.head": "cnn", "model.image_size": 32, "federation.learning_rate": 0.05, "federation.rounds": 800}
REMOVED_FRACTION = 0.1
FRACTIONS_OF_ROUNDS = (0.1, 0.25, 0.5)
_CODES = ("admission_type_id", "discharge_disposition_id", "admission_source_id")


def stays() -> pa.Table:
    """The label is whether the patient was readmitted at all."""
    table = read_data("diabetes130.parquet")
    columns = {"id": table["encounter_id"].cast(pa.string()), "subject": table["patient_nbr"].cast(pa.string())}
    columns["label"] = pa.array(np.where(np.asarray(table["readmitted"]) == "NO", "no", "yes"))
    for name in table.drop_columns(["encounter_id", "patient_nbr", "readmitted"]).column_names:
        is_text = name in _CODES or not pa.types.is_integer(table[name].type)
        columns[f"feature:{name}"] = (
            pa.array([value and f"_{value}" for value in table[name].cast(pa.string()).to_pylist()], pa.string())
            if is_text
            else table[name]
        )
    return pa.table(columns)


def images(training: int) -> pa.Table:
    table = read_data("cifar10.parquet")
    is_test = np.asarray(table["split"]) == "test"
    chosen = np.random.default_rng(0).choice(np.flatnonzero(~is_test), training, replace=False)
    table = table.take([*chosen, *np.flatnonzero(is_test)])
    columns = {"id": table["image_id"], "subject": table["image_id"], "split": table["split"]}
    return pa.table(columns | {"label": table["label_name"], "image": table["image"]})


CASES: dict[str, tuple[Callable[[], pa.Table], dict[str, Any]]] = {
    "diabetes": (stays, MLP),
    "cifar": (lambda: images(5000), CNN),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--tune", nargs="*", metavar="KEY=JSON", help="train once on the tuning seed, with changes")
    arguments = parser.parse_args()

    load, case = CASES[arguments.case]
    changes = changes_of(arguments.tune or ())
    records, settings, runs = load(), PROTOCOL | case | changes, []
    for seed in arguments.seeds if arguments.tune is None else [TUNING_SEED]:
        with tempfile.TemporaryDirectory() as scratch:
            params = params_of(settings | {"seed": seed})
            federation, subjects = federate(records, params, Path(scratch, "shards"))
            leaving = selectors("subject", subjects[: round(REMOVED_FRACTION * len(subjects))])
            retained = federation.within(Scope(forget=leaving))
            if arguments.tune is not None:
                print(measure_utility(retained, train(federation, params, StateStore(Path(scratch, "state")))))
                return
            runs.append([])
            for row in measure(federation, retained, params, Path(scratch)):
                runs[-1].append(row)
                print(seed, row, flush=True)
        means, name = [mean_of(list(rows)) for rows in zip(*runs, strict=True)], f"certified-{arguments.case}"
        write_result(name, {"settings": settings, "seeds": arguments.seeds[: len(runs)], "means": means, "runs": runs})
        draw(means, PLOTS / f"{name}.png")


def measure(federation: Federation, retained: Federation, params: Params, folder: Path) -> Iterator[dict[str, Any]]:
    total, hooks, state_store = params.federation.rounds, hooks_for(params), StateStore(folder / "trained")
    kept = np.concatenate(list(retained.run(_which_are_kept, federation.clients()).values()))
    with coupled(np.ones_like(kept), params.seed, range(total)):
        original = train(federation, params, state_store, hooks)
    with coupled(kept, params.seed, range(total)):
        retrained = train(retained, params, StateStore(folder / "retrained"), hooks)
    target = PrivacyAccountant.load(StateStore(folder / "retrained")).unnoised
    with coupled(kept, params.seed + 1000, range(total)):
        reference = train_unnoised(retained, replace(params, seed=params.seed + 1000))

    def row(method: str, fraction: float, model: Model, its_state: StateStore, epsilon: float | None = None) -> dict:
        utility, found = measure_utility(retained, model), attack(membership_scores(retained, model, reference))
        return {
            "method": method,
            "rounds": fraction,
            "distance": (PrivacyAccountant.load(its_state).unnoised - target).norm().item(),
            "forget": utility.forget,
            "test": utility.test,
            "attack_auc": found.auc,
            "attack_reach": (found.high - found.low) / 2,
            "estimated_epsilon": epsilon,
            "removed": retained.count(Part.FORGET),
            "records": federation.count(),
        }

    yield row("original", 0.0, original, state_store)
    yield row("retrain", 1.0, retrained, StateStore(folder / "retrained"))
    for method, key in (("r2d", "methods.r2d.rewind"), ("d2d", "methods.d2d.rounds")):
        for fraction in FRACTIONS_OF_ROUNDS:
            count, copy = round(fraction * total), state_store.copy_to(folder / f"{method}-{fraction}")
            with coupled(kept, params.seed, range(total - count, total)):
                erasure = Erasure(retained, original, params, copy, hooks)
                outcome = apply(configured(method, params_of({key: count})), erasure).outcome
            yield row(method, fraction, outcome.model, copy, outcome.guarantee.evidence["estimate"]["epsilon"])


@contextmanager
def coupled(kept: np.ndarray, seed: int, indices: Iterable[int]) -> Iterator[None]:
    remaining, place = iter(indices), np.cumsum(kept) - 1

    def positions(size: int, count: int) -> np.ndarray:
        sequences = np.random.default_rng([seed, next(remaining)]).integers(len(kept), size=(count, 20))
        return place[sequences[np.arange(count), kept[sequences].argmax(axis=1)]]

    with patch.object(rounds, "secret_positions", positions):
        yield


def _which_are_kept(site: Any) -> np.ndarray:
    return site.mask(Part.RETAINED)[site.mask(Part.RETAINED) | site.mask(Part.FORGET)]


def draw(means: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(11, 2.9), layout="constrained")
    titles = {"distance": "Distance to retrained weights", "forget": "Forget accuracy", "test": "Test accuracy"}
    original, retrain, *rest = means
    for axes, (key, title) in zip(figure.subplots(1, 4), (titles | {"attack_auc": "Attack AUC"}).items(), strict=True):
        for method, colour in (("r2d", "#1f5fa8"), ("d2d", "#c2571a")):
            rows = [original, *(row for row in rest if row["method"] == method)]
            axes.plot([row["rounds"] for row in rows], [row[key] for row in rows], ".-", color=colour, label=method)
        axes.axhline(retrain[key], color="#6b6b6b", linestyle="--", linewidth=1, label="retrain")
        axes.set(title=title, xlabel="K, as a fraction of training")
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main()
