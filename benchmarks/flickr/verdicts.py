"""The gate's verdict on `ease` in each reported trial: `python -m benchmarks.flickr.verdicts`."""

from collections import Counter

from benchmarks.recording import write_result
from rescind.algorithms.audit.auditor import Auditor
from rescind.algorithms.unlearning.method import Outcome, empirical
from rescind.domain.gate import Verdict, judge

from .harness import CACHE, KINDS, REPORTED_SEEDS, Trial


def verdict(trial: Trial) -> Verdict:
    outcome = Outcome(trial.entrant("ease").model, empirical("`ease` ran."), calibrated=True)
    audit = Auditor(trial.erasure, CACHE).audit(None, outcome)
    return judge(outcome.guarantee.kind, audit, trial.params.gate).verdict


def main() -> None:
    counts = {kind: Counter(verdict(Trial("default", kind, seed)).value for seed in REPORTED_SEEDS) for kind in KINDS}
    print(counts)
    write_result("flickr-verdicts", {"seeds": REPORTED_SEEDS, "verdicts": counts})


if __name__ == "__main__":
    main()
