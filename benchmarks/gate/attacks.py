"""The attacks of level thorough: their strength on an overfitted model, and their intervals on a retrained one."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.gate.trials import MODELS, Setting, Trial, Unproved, arguments, runs_of
from benchmarks.recording import write_result
from rescind.algorithms.audit.likelihood import log_odds
from rescind.algorithms.audit.many_runs import forgetting_quality, many_runs_epsilon
from rescind.algorithms.evaluation.metrics import signals_of
from rescind.algorithms.unlearning.finetune import Finetune, FinetuneConfig
from rescind.algorithms.unlearning.method import Method
from rescind.domain.gate import CHANCE
from rescind.domain.params.setting import Section

STRENGTH = Setting("cifar", 1000, 1000, level="thorough")
COVERAGE = Setting("cifar", 100, 100, retained=200, test=200, level="thorough", shadows=8)
MANY_RUNS, RUNS_A_SIDE = Setting("cifar", 200, 1, retained=400, test=1), 32


def strength(trial: Trial) -> dict[str, Any]:
    audit = trial.audit(Finetune(FinetuneConfig(rounds=0)), 1)
    results = {name: finding.before for name, finding in audit.findings.items() if name != "u_lira"}
    return {
        "auc": {name: result.attack.auc for name, result in results.items()},
        "tpr_at_1_percent": {name: result.tpr_at_1_percent.value for name, result in results.items()},
        "old": {"forget": audit.utility_before.forget, "test": audit.utility_before.test},
        "canary": {"epsilon": audit.canary.epsilon, "ceiling": audit.canary.ceiling},
    }


def coverage(trial: Trial) -> dict[str, Any]:
    audit = trial.audit(Unproved(Section()), 1)
    attacks = {name: finding.after.attack for name, finding in audit.findings.items()} | {"mia_u": audit.mia_u.attack}
    return {
        "auc": {name: attack.auc for name, attack in attacks.items()},
        "covers_chance": {name: attack.low <= CHANCE <= attack.high for name, attack in attacks.items()},
        "canary": {"above_zero": audit.canary.epsilon > 0},
    }


def many_runs(trial: Trial) -> dict[str, Any]:
    """Fine-tuning from one model, and retraining, each against other retrainings."""
    erasure, members = trial.erasure, trial.auditor.index.blank.members

    def sample(method: Method, group: int) -> np.ndarray:
        seeds = range(group * RUNS_A_SIDE, (group + 1) * RUNS_A_SIDE)
        models = (method.run(replace(erasure, params=replace(erasure.params, seed=seed))).model for seed in seeds)
        return np.stack([log_odds(signals_of(erasure.federation, model).losses[members]).numpy() for model in models])

    def epsilon(ours: np.ndarray, theirs: np.ndarray) -> float:
        """The test thresholds the records' mean score. A quarter of the runs set the threshold, and the rest try it."""
        (our_fit, ours), (their_fit, theirs) = (np.split(side.mean(1), [RUNS_A_SIDE // 4]) for side in (ours, theirs))
        threshold, sign = (our_fit.mean() + their_fit.mean()) / 2, np.sign(our_fit.mean() - their_fit.mean())
        misses, alarms = (
            int(wrong.sum()) for wrong in (sign * (ours - threshold) <= 0, sign * (theirs - threshold) > 0)
        )
        return many_runs_epsilon(false_positives=alarms, false_negatives=misses, runs=len(ours))

    retrained = sample(Unproved(Section()), 1)
    samples = {"fine-tuning": sample(Finetune(FinetuneConfig()), 2), "retraining": sample(Unproved(Section()), 3)}
    return {
        "forgetting_quality": {name: forgetting_quality(scores, retrained) for name, scores in samples.items()},
        "epsilon": {name: epsilon(scores, retrained) for name, scores in samples.items()},
    }


def main() -> None:
    options, parts = arguments(__doc__), {}
    for setting, measure, count in ((STRENGTH, strength, 8), (MANY_RUNS, many_runs, 1), (COVERAGE, coverage, 100)):
        runs = runs_of(setting, measure, count, options)
        groups = [group for group in runs[0] if group != "cpu_seconds"]
        part = {group: {key: fmean(run[group][key] for run in runs) for key in runs[0][group]} for group in groups}
        if measure is strength:
            rates = [run["tpr_at_1_percent"] for run in runs]
            part["runs_where_lira_wins"] = sum(rate["lira_online"] > rate["loss"] for rate in rates)
        seconds = sum(run["cpu_seconds"] for run in runs)
        parts[measure.__name__] = {**vars(setting), "runs": len(runs), **part, "cpu_seconds": seconds}
        print(parts[measure.__name__], flush=True)
    write_result("gate-attacks", {"first_seed": options.first_seed, "model": MODELS["cifar"], **parts})


if __name__ == "__main__":
    main()
