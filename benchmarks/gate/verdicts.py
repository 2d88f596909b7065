"""How often the gate passes and fails results whose quality is known, at the standard level and default policy."""

from collections import Counter
from dataclasses import replace
from statistics import fmean
from typing import Any

from benchmarks.gate.cheats import Cheats
from benchmarks.gate.trials import MODELS, Setting, Trial, Unproved, arguments, runs_of
from benchmarks.recording import write_result
from rescind.algorithms.unlearning.registry import configured
from rescind.domain.gate import CHANCE, Verdict, judge
from rescind.domain.guarantees import GuaranteeKind
from rescind.domain.params.setting import Section

SHARE = 1 / 2
"""What auto gives each of two candidates."""
RESULTS = {
    "nothing": ("finetune", {"rounds": 0}),
    "huge ascent": ("gradascent", {"step_scale": 10, "clip": None, "early_stop": False}),
    "fine-tuning": ("finetune", {}),
}
RUNS = {
    Setting("cifar", 2000, 2000): 100,
    Setting("flickr", 2000, 2000, retained=300, test=200): 100,
    Setting("cifar", 400, 400): 100,
    Setting("flickr", 400, 400, retained=300, test=200): 100,
    Setting("cifar-rare", 400, 400): 100,
    Setting("cifar", 1300, 200): 50,
    Setting("cifar", 200, 200): 50,
    Setting("cifar", 100, 100): 50,
}
WITH_CHEATS = [setting for setting, runs in RUNS.items() if runs == 100]


def verdicts(trial: Trial) -> dict[str, Any]:
    params = trial.erasure.params
    methods = {label: configured(name, replace(params, methods={name: own})) for label, (name, own) in RESULTS.items()}
    audits = {label: trial.audit(one, SHARE) for label, one in (methods | {"retraining": Unproved(Section())}).items()}
    if trial.setting in WITH_CHEATS:
        audits |= {label: trial.audit_model(make(), SHARE) for label, make in Cheats(trial).by_name().items()}
    # The utility drop alone would stop most constant models, so it is allowed any size for them.
    policies = dict.fromkeys(audits, params.gate) | {"constant": replace(params.gate, max_utility_drop=1)}
    old, findings = audits["nothing"].utility_before, audits["retraining"].findings
    return {
        "verdicts": {
            label: judge(GuaranteeKind.EMPIRICAL, one, policies[label]).verdict for label, one in audits.items()
        },
        "auc": {label: one.attack and one.attack.auc for label, one in audits.items()},
        "covers_chance": {
            name: one.after.attack.low <= CHANCE <= one.after.attack.high for name, one in findings.items()
        },
        "old": {"forget": old.forget, "test": old.test},
    }


def summary(setting: Setting, runs: list[dict[str, Any]]) -> dict[str, Any]:
    counts = {label: Counter(run["verdicts"][label] for run in runs) for label in runs[0]["verdicts"]}
    means = {
        part: {key: fmean(run[part][key] for run in runs if run[part][key] is not None) for key in runs[0][part]}
        for part in ("auc", "covers_chance", "old")
    }
    tallies = {label: {verdict.value: count[verdict] for verdict in Verdict} for label, count in counts.items()}
    return {**vars(setting), "runs": len(runs), "verdicts": tallies, **means}


def main() -> None:
    options, rows = arguments(__doc__), []
    for setting, count in RUNS.items():
        runs = runs_of(setting, verdicts, count, options)
        rows.append(summary(setting, runs) | {"cpu_seconds": sum(run["cpu_seconds"] for run in runs)})
        print(rows[-1], flush=True)
    write_result("gate-verdicts", {"first_seed": options.first_seed, "share": SHARE, "models": MODELS, "rows": rows})


if __name__ == "__main__":
    main()
