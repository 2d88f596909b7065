"""The reported tables: `python -m benchmarks.retrieval.tables chebi|ablations|raw|flickr`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import ceil
from statistics import fmean
from typing import Any

from benchmarks.recording import write_result
from rescind.algorithms.federation.scope import Part
from rescind.domain.comparisons import ORIGINAL, RETRAIN, Row

from .harness import FROZEN, KINDS, REPORTED_SEEDS, TUNING_SEEDS, Trial
from .tune import distance, tuned

Rows = dict[str, Row]
FIGURES = ("forget", "retain", "test", "attack_auc")
STEP_SCALES = (0.7, 1, 1.4, 2, 2.8)
RELEARNING_ROUNDS, FURTHER_ROUNDS = 3, 20
FULL_PROJECTION = {"cut": "displacement", "scale": 1, "shared_energy": 0, "energy": 0.9, "max_cosine": 0.5}
ABLATIONS = {
    "all three parts": {},
    "image tower only": {"towers": "image"},
    "text tower only": {"towers": "text"},
    "no decomposition": {"decompose": False, "scale": None},
    "no principal angles": {"max_cosine": 1},
    "no lock": {"lock": False},
}


def controls(trial: Trial) -> Rows:
    rows = {name: trial.row(name) for name in (FROZEN, ORIGINAL, RETRAIN)}
    return rows | {"ease": trial.row("ease", trial.study.ease)}


def equal_rounds(trial: Trial) -> int:
    """The fewest rounds of retraining that send as many bytes as `ease`."""
    rows = controls(trial)
    return ceil(rows["ease"].bytes / rows[RETRAIN].bytes * trial.params.federation.rounds)


@cache
def best_step(kind: str) -> float:
    """For `shortretrain`, by its test R@1 on the tuning seeds."""
    trials = [Trial("chebi", kind, seed) for seed in TUNING_SEEDS]

    def score(step: float) -> float:
        return fmean(one.row("shortretrain", {"rounds": equal_rounds(one), "step_scale": step}).test for one in trials)

    return max(STEP_SCALES, key=score)


def chebi(trial: Trial) -> Rows:
    short = {"rounds": equal_rounds(trial), "step_scale": best_step(trial.kind)}
    rows = controls(trial) | {
        "ease, defaults": trial.row("ease"),
        "shortretrain": trial.row("shortretrain", short),
        "finetune": trial.row("finetune", {"rounds": short["rounds"]}),
    }
    for name, config in {RETRAIN: {}, "ease": trial.study.ease, "shortretrain": short}.items():
        rows[f"{name}, relearned"] = trial.after_rounds(name, config, RELEARNING_ROUNDS, Part.FORGET)
    return rows


def ablations(trial: Trial) -> Rows:
    """Leaving a part out changes the best scale, so each row calibrates its own."""
    configs = {label: {**trial.study.ease, "calibrate": True, **change} for label, change in ABLATIONS.items()}
    rows = {RETRAIN: trial.row(RETRAIN)} | {label: trial.row("ease", config) for label, config in configs.items()}
    rows["the paper's full projection"] = trial.row("ease", {**trial.study.ease, **FULL_PROJECTION})
    for label in ("all three parts", "no lock"):
        rows[f"{label}, trained on"] = trial.after_rounds("ease", configs[label], FURTHER_ROUNDS, Part.RETAINED)
    return rows


def raw(trial: Trial) -> Rows:
    return controls(trial) | {"shortretrain": trial.row("shortretrain", {"rounds": equal_rounds(trial)})}


def flickr(trial: Trial) -> Rows:
    return controls(trial) | {name: trial.row(name, own[trial.kind]["chosen"]) for name, own in sorted(tuned().items())}


TABLES: dict[str, tuple[str, Callable[[Trial], Rows], Sequence[str], Sequence[int]]] = {
    "chebi": ("chebi", chebi, KINDS, REPORTED_SEEDS),
    "ablations": ("chebi", ablations, KINDS, REPORTED_SEEDS[:3]),
    "raw": ("chebi-raw", raw, KINDS[:1], REPORTED_SEEDS[:1]),
    "flickr": ("flickr", flickr, KINDS, REPORTED_SEEDS),
}


def summary(rows: Sequence[Row], retrained: Sequence[Row]) -> dict[str, Any]:
    by_seed = {name: [getattr(row, name) for row in rows] for name in FIGURES}
    for name in ("bytes", "seconds"):
        pairs = zip(rows, retrained, strict=True)
        by_seed[name] = [getattr(row, name) and getattr(row, name) / getattr(other, name) for row, other in pairs]
    means = {name: None if None in values else fmean(values) for name, values in by_seed.items()}
    verdicts, gaps = [row.verdict for row in rows], fmean(map(distance, rows, retrained))
    return {**means, "distance": min(gaps, 999), "verdicts": verdicts, "by_seed": by_seed}


def markdown(table: Mapping[str, Mapping[str, Any]]) -> str:
    styles = {"attack_auc": ".2f", "distance": ".1f", "bytes": ".0%", "seconds": ".0%"}
    lines = ["| | Forget | Retain | Test | AUC | Distance | Bytes | CPU | Passes |", "|---" * 9 + "|"]
    for label, row in table.items():
        cells = [f"{100 * (row[name] or 0):.1f}" for name in FIGURES[:3]]
        cells += ["" if row[name] is None else format(row[name], style) for name, style in styles.items()]
        passes = f"{row['verdicts'].count('pass')} of {len(row['verdicts'])}" if any(row["verdicts"]) else ""
        lines.append(f"| {' | '.join([label, *cells, passes])} |")
    return "\n".join(lines)


def main(which: str) -> None:
    study, measure, kinds, seeds = TABLES[which]
    result = {}
    for kind in kinds:
        runs = [measure(Trial(study, kind, seed)) for seed in seeds]
        retrained = [run[RETRAIN] for run in runs]
        result[kind] = {label: summary([run[label] for run in runs], retrained) for label in runs[0]}
        print(f"\n{kind} requests\n\n{markdown(result[kind])}", flush=True)
    steps = {"shortretrain's step": {kind: best_step(kind) for kind in kinds}} if which == "chebi" else {}
    write_result(f"retrieval-{which}", {"seeds": seeds, **result, **steps})


if __name__ == "__main__":
    if sys.argv[1:] not in [[name] for name in TABLES]:
        raise SystemExit(__doc__)
    main(sys.argv[1])
