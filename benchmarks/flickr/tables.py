"""The reported tables: `python -m benchmarks.flickr.tables default|memorising|ablations`."""

import sys
from collections.abc import Mapping, Sequence
from math import sqrt
from statistics import fmean, stdev
from typing import Any

import numpy as np

from benchmarks.recording import write_result
from rescind.domain.comparisons import ORIGINAL, RETRAIN, Row, mean_rows
from rescind.domain.params import Params

from .harness import FROZEN, KINDS, REGIMES, REPORTED_SEEDS, Trial
from .tune import TOLERANCES, distance, tuned

Entries = Mapping[str, tuple[str, Mapping[str, Any]]]
"""Each row's label, with its method and config."""

FIGURES = (*TOLERANCES, "seconds", "bytes", "storage")
MIN_LEAK = 0.10
MAX_BYTES = 0.30
CONTROLS: Entries = {name: (name, {}) for name in (FROZEN, ORIGINAL, RETRAIN)}
PAPER_STYLE = {"cut": "displacement", "calibrate": False, "windows": 30, "energy": 0.9, "max_cosine": 0.5, "rounds": 5}
SWITCHES = {
    "image tower only": {"towers": "image"},
    "no decomposition": {"decompose": False},
    "no lock": {"lock": False},
}


def method_entries(regime: str, kind: str) -> Entries:
    chosen = {name: cells[f"{regime}/{kind}"]["chosen"] for name, cells in sorted(tuned().items())}
    return {**CONTROLS, "ease": ("ease", {}), **{name: (name, config) for name, config in chosen.items()}}


def ablation_entries(kind: str) -> Entries:
    configs: dict[str, Mapping[str, Any]] = {"ease": {}, **SWITCHES, "no calibration": {"calibrate": False}}
    if kind != "record":
        for scale in (0.2, 1.4):
            configs[f"scale {scale}, no calibration"] = {"scale": scale, "calibrate": False}
            configs[f"scale {scale}, calibrated"] = {"scale": scale}
    if kind == "client":
        configs["paper-style"] = PAPER_STYLE
        configs |= {f"paper-style, {label}": PAPER_STYLE | switch for label, switch in SWITCHES.items()}
    return {**CONTROLS, **{label: ("ease", config) for label, config in configs.items()}}


def measure(regime: str, kind: str, entries: Entries) -> dict[str, dict[str, Any]]:
    runs: dict[str, list[Row]] = {label: [] for label in entries}
    for seed in REPORTED_SEEDS:
        trial = Trial(regime, kind, seed)
        for label, (name, config) in entries.items():
            runs[label].append(trial.row(name, config))
    return {label: _summary(rows, runs[RETRAIN], entries[label][1]) for label, rows in runs.items()}


def targets(table: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each is computed seed by seed, so its standard error is that of a paired difference."""

    def by_seed(label: str, name: str) -> np.ndarray:
        return np.array(table[label]["by_seed"][name])

    gain = by_seed(ORIGINAL, "test") - by_seed(FROZEN, "test")
    leak = by_seed(ORIGINAL, "attack_auc") - by_seed(RETRAIN, "attack_auc")
    gaps = {name: by_seed("ease", name) - by_seed(RETRAIN, name) for name in TOLERANCES}
    fraction = by_seed("ease", "bytes") / by_seed(RETRAIN, "bytes")
    checks = {
        "training's test gain": (gain, gain.mean() > 0),
        "leak before unlearning": (leak, leak.mean() >= MIN_LEAK),
        **{f"ease's {name} gap": (gap, abs(gap.mean()) <= TOLERANCES[name]) for name, gap in gaps.items()},
        "ease's fraction of bytes": (fraction, fraction.mean() <= MAX_BYTES),
    }
    return {
        name: {"value": _rounded(fmean(runs)), "error": _rounded(stdev(runs) / sqrt(len(runs))), "met": bool(met)}
        for name, (runs, met) in checks.items()
    }


def markdown(table: Mapping[str, Mapping[str, Any]]) -> str:
    retrain = table[RETRAIN]
    lines = ["| | forget | retain | test | AUC | distance | bytes | CPU |", "|---" * 8 + "|"]
    for label, row in table.items():
        cells = [
            *(_shown(row[name], 100, ".1f") for name in ("forget", "retain", "test")),
            _shown(row["attack_auc"], 1, ".3f"),
            _shown(row["distance"], 1, ".1f"),
            *(_shown(row[name], 1 / retrain[name], ".0%") for name in ("bytes", "seconds")),
        ]
        lines.append(f"| {label} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _summary(rows: Sequence[Row], retrained: Sequence[Row], config: Mapping[str, Any]) -> dict[str, Any]:
    [mean] = mean_rows([[row] for row in rows])
    summary: dict[str, Any] = {name: _rounded(getattr(mean, name)) for name in FIGURES}
    summary["distance"] = None if mean.attack_auc is None else _rounded(fmean(map(distance, rows, retrained)))
    summary["by_seed"] = {name: [_rounded(getattr(row, name)) for row in rows] for name in (*TOLERANCES, "bytes")}
    if "scale" in rows[0].details:
        summary["by_seed"]["scale"] = [row.details["scale"] for row in rows]
    return {**summary, "config": config, "note": mean.note}


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 5)


def _shown(value: float | None, factor: float, style: str) -> str:
    return "" if value is None else format(value * factor, style)


def _require_product_defaults() -> None:
    trial = Trial("default", KINDS[0], REPORTED_SEEDS[0])
    if trial.params.model != Params().model or trial.erasure.model.task.default_learning_rate != REGIMES["default"]:
        raise SystemExit("The harness no longer trains with the default params. Update it, and tune again.")


def main(which: str) -> None:
    _require_product_defaults()
    result = {}
    for kind in KINDS:
        if which == "ablations":
            result[kind] = {"rows": measure("default", kind, ablation_entries(kind))}
        else:
            rows = measure(which, kind, method_entries(which, kind))
            result[kind] = {"rows": rows, "targets": targets(rows)}
        print(f"\n{kind} requests\n\n{markdown(result[kind]['rows'])}\n", flush=True)
        for name, target in result[kind].get("targets", {}).items():
            print(f"{name}: {target['value']:+.4f} ± {target['error']:.4f}, {'met' if target['met'] else 'missed'}")
    write_result(f"flickr-{which}", {"seeds": REPORTED_SEEDS, **result})


if __name__ == "__main__":
    if sys.argv[1:] not in [[name] for name in (*REGIMES, "ablations")]:
        raise SystemExit(__doc__)
    main(sys.argv[1])
