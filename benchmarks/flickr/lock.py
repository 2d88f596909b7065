"""Forgetting a client, then 30 more rounds with and without the lock: `python -m benchmarks.flickr.lock`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.recording import write_result
from rescind.algorithms.comparison import Entrant
from rescind.algorithms.federation.fedavg import fedavg
from rescind.domain.comparisons import ORIGINAL, RETRAIN, Row

from .harness import REPORTED_SEEDS, ROOT, Trial, cached

ROUNDS = range(0, 31, 6)
FIGURES = {"attack_auc": "Attack AUC", "forget": "Forget R@1", "retain": "Retain R@1"}
CURVES: dict[str, tuple[str, Mapping[str, Any], dict[str, str]]] = {
    RETRAIN: (RETRAIN, {}, {"color": "black"}),
    "ease": ("ease", {}, {"color": "tab:blue"}),
    "ease, no lock": ("ease", {"lock": False}, {"color": "tab:blue", "linestyle": "--"}),
}


def curve(trial: Trial, name: str, config: Mapping[str, Any]) -> list[list[float]]:
    """The figures at each of ROUNDS."""

    def write(folder: Path) -> None:
        model, rows = trial.entrant(name, config).model, []
        for done in ROUNDS:
            model = fedavg(trial.federation, model, trial.erasure.schedule, ROUNDS.step if done else 0)
            rows.append(trial.scorer.row(Entrant(Row(name), model)))
        (folder / "curve.json").write_text(json.dumps([[getattr(row, key) for key in FIGURES] for row in rows]))

    folder = cached("curves", [trial.key(name, config), list(ROUNDS), list(FIGURES)], write)
    return json.loads((folder / "curve.json").read_text())


def draw(means: Mapping[str, np.ndarray], original: np.ndarray) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for place, (axes, title) in enumerate(zip(figure.subplots(1, len(FIGURES)), FIGURES.values(), strict=True)):
        axes.axhline(original[place], color="grey", linestyle=":", label="original, before the request")
        for label, values in means.items():
            axes.plot(ROUNDS, values[:, place], marker=".", label=label, **CURVES[label][2])
        axes.set(title=title, xlabel="Further rounds on the retained clients", xticks=ROUNDS)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def main() -> None:
    curves: dict[str, list[Any]] = {label: [] for label in CURVES}
    originals = []
    for seed in REPORTED_SEEDS:
        trial = Trial("default", "client", seed)
        originals.append([getattr(trial.row(ORIGINAL), key) for key in FIGURES])
        for label, (name, config, _) in CURVES.items():
            curves[label].append(curve(trial, name, config))
    means = {label: np.mean(runs, axis=0) for label, runs in curves.items()}
    result = {label: dict(zip(FIGURES, mean.T.round(4).tolist(), strict=True)) for label, mean in means.items()}
    write_result("flickr-lock", {"seeds": REPORTED_SEEDS, "rounds": list(ROUNDS), **result})
    draw(means, np.mean(originals, axis=0)).savefig(ROOT / "docs" / "images" / "forget-lock.png", dpi=100)


if __name__ == "__main__":
    main()
