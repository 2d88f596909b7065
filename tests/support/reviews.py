"""A ledger with made-up audits, written directly, and the real gate's verdicts on them."""

from dataclasses import asdict, replace
from datetime import date, timedelta

import numpy as np
from sklearn.metrics import roc_auc_score

from rescind.backends.ledger.ledger import now
from rescind.backends.predictor import Predictor
from rescind.backends.tracking.registry import Registry
from rescind.backends.workspace import Workspace
from rescind.domain import audits
from rescind.domain.attempts import Attempt
from rescind.domain.comparisons import Comparison, Row
from rescind.domain.deadlines import Regime
from rescind.domain.disclosure import Disclosure
from rescind.domain.gate import Verdict, judge
from rescind.domain.goals import Goal
from rescind.domain.guarantees import Guarantee, GuaranteeKind
from rescind.domain.lifecycle import Transition
from rescind.domain.params import Params
from rescind.domain.params.parser import as_values
from rescind.domain.requests import Request, RequestKind, RequestState, Selector
from rescind.domain.versions import TRAINED, Status, Version
from rescind.reports.review.page import render_review
from rescind.service.review_pages import gather_evidence
from support.federations import Trained, visits

BEFORE = audits.Utility("accuracy", 0.991, 0.972, 0.913, unseen=0.894)
AFTER = audits.Utility("accuracy", 0.885, 0.966, 0.907, unseen=0.878)


def result(shift, count=400):
    """Of members whose scores lie `shift` standard deviations above the others'."""
    members, others = np.random.default_rng(count).normal(size=(2, count)) + np.array([[shift], [0]])
    auc = roc_auc_score([1] * count + [0] * count, np.r_[members, others])
    reach, ranked = 0.8 / count**0.5, np.sort(others)[::-1]
    places = np.unique(np.geomspace(1, count, 40).round().astype(int))
    roc = tuple((place / count, float((members >= ranked[place - 1]).mean())) for place in places.tolist())
    counts = [np.histogram(scores.clip(-3, 5), 24, (-3, 5))[0].tolist() for scores in (members, others)]
    caught = float((members >= np.quantile(others, 0.99)).mean())
    exposed = [
        audits.Exposed(f"{place * 0x9E3779B97F4A % 16**12:012x}", score, float((others < score).mean()))
        for place, score in enumerate(sorted(members.tolist(), reverse=True)[:5], 1)
    ]
    return audits.Result(
        audits.Attack(auc, max(auc - reach, 0), min(auc + reach, 1), count, count),
        tpr_at_1_percent=audits.Rate(caught, caught / 2, caught * 1.1 + 0.01) if count >= 1000 else None,
        roc=roc,
        histogram=audits.Histogram(-3, 5, *map(tuple, counts)),
        exposed=tuple(exposed),
    )


def audit(shift=0.0, count=400, names=("loss", "reference"), **changes):
    findings = {name: audits.Finding(result(1.2, count + n), result(shift, count + n)) for n, name in enumerate(names)}
    last = findings[names[-1]] if names else None
    attacks = (last.before.attack, last.after.attack) if last else (None, None)
    made = audits.Audit(BEFORE, AFTER, *attacks, "standard", names[-1] if names else None, findings)
    made = replace(
        made, **{"mia_u": result(1.8, count) if names else None, "disclosure": Disclosure(10, 400), **changes}
    )
    not_run = {name: "It needs audit.level=thorough." for name in audits.ATTACKS if name not in made.attacks_run}
    return replace(made, not_run=changes.get("not_run", not_run))


def comparison(methods=("finetune", "gradascent"), **facts):
    exact, empirical = GuaranteeKind.EXACT, GuaranteeKind.EMPIRICAL
    rows = [
        Row("original", None, None, 0.99, 0.97, 0.91, 0.8, 50.0, 9_000_000),
        Row(
            "retrain",
            exact,
            Verdict.PASS,
            0.871,
            0.962,
            0.903,
            0.504,
            40.0,
            8_000_000,
            attack_low=0.21,
            attack_high=0.93,
        ),
        *(
            Row(
                name,
                empirical,
                Verdict.INCONCLUSIVE,
                0.98 - n * n / 400,
                0.95,
                0.9,
                0.7 - n * n / 400,
                0.3 + n / 4,
                10**5,
            )
            for n, name in enumerate(methods)
        ),
        Row("ease", note="ease needs the retrieve task."),
    ]
    defaults = {"seeds": 3, "kinds": ("class",), "goal": Goal.MATCH_RETRAIN.value, "requests": ("R1",)}
    return Comparison(now(), tuple(replace(row, withheld=()) for row in rows), **defaults | facts)


class Shelf:
    """Starts with a trained champion."""

    def __init__(self, folder, register=lambda draft: draft):
        self.workspace, self._register = Workspace(folder), register
        self.workspace.create(commits=False)
        self.ledger = self.workspace.ledger
        self.decide(self.train(), Status.CHAMPION)

    def file(self, shown="cat", days_left=12, kind=RequestKind.CLASS, is_purged=True, **facts):
        due, selector = date.today() + timedelta(days_left), Selector(kind, self.workspace.pseudonym(kind, shown))
        dates = due - timedelta(30), due
        request = Request("", selector, shown, RequestState.OPEN, Regime.GDPR, *dates)
        request = self.ledger.add_request(replace(request, **facts))
        if not is_purged:
            return request
        committed = self.ledger.move([request], Transition.COMMIT_WITHOUT_MODEL, records={request.id: 400})
        return self.ledger.move(committed, Transition.PURGE)[0]

    def train(self, verdict=Verdict.PASS, reasons=()):
        guarantee = Guarantee(GuaranteeKind.EXACT, "Trained from scratch.")
        utility = asdict(replace(BEFORE, forget=None, unseen=None))
        return self._add(TRAINED, guarantee, verdict, reasons, parent=None, audit={"utility": utility})

    def erase(self, found, kind=GuaranteeKind.EMPIRICAL, evidence=None, goal=Goal.MATCH_RETRAIN, **facts):
        judgement = judge(kind, found, Params().gate, goal)
        guarantee = Guarantee(kind, "The method's own statement.", evidence or {})
        facts = {"parent": self.ledger.snapshot().newest_live.number, "goal": goal, "removed_records": 400, **facts}
        method = facts.pop("method", "finetune")
        return self._add(method, guarantee, judgement.verdict, judgement.reasons, audit=found.to_json(), **facts)

    def decide(self, version, status, who=None, reason=None):
        if status is Status.CHAMPION and (champion := self.ledger.snapshot().champion):
            self.ledger.set_status(champion, Status.ARCHIVED)
            self.ledger.set_status(self.ledger.version(champion.number), Status.RETIRED)
        self.ledger.set_status(version, status, {"by": "reviewer" if who else "policy", "who": who, "reason": reason})

    def html(self, version):
        return render_review(gather_evidence(self.ledger, version.number))

    def _add(self, method, guarantee, verdict, reasons, **facts):
        number, filed = len(self.ledger.versions()) + 1, tuple(one.id for one in self.ledger.requests())
        hashes = dict.fromkeys(["model_digest", "ingestion", "data_before", "data_after"], "5e" * 32)
        defaults = {"requests": filed, "excludes": filed, "created": now(), "token": f"t{number}", "seconds": 2.5}
        defaults |= {"params": as_values(Params()), "code_version": "0.1.0", "bytes": 1_200_000, **hashes}
        judged = {"method": method, "guarantee": guarantee, "verdict": verdict, "reasons": reasons}
        version = self._register(Version(number, Status.CHALLENGER, **judged, **defaults | facts))
        self.ledger.add_version(version)
        return version


def registered_shelf(folder):
    """Its versions are in MLflow too, all with one small model."""
    Predictor(Trained(visits(60), Params(), folder / "training").model, {}).save(folder / "model")
    shelf = Shelf(folder, lambda draft: Registry(Workspace(folder), "rescind").register(draft, folder / "model"))
    return shelf, Registry(shelf.workspace, "rescind")


def crowded(shelf):
    """A version with everything that a page can show."""
    for number in range(30):
        shelf.file(f"{'W' * 90}{number}" if number == 0 else f"class {number}", days_left=number - 2)
    for _ in range(9):
        shelf.erase(audit(names=()))
    found = audit(
        count=1200,
        names=[name for name, kind in audits.ATTACKS.items() if kind.gates],
        backdoor=audits.Backdoor(audits.Rate(0.93, 0.9, 0.95), audits.Rate(0.02, 0.01, 0.04), 270),
        relearning=audits.Relearning(0.1, (0.9, 0.5, 0.09), 2, (0.9, 0.6, 0.4), None),
        canary=audits.CanaryBound(0.35, None, 1.7, 200, 100, 64),
        removed_class_recall=0.0,
    )
    attempts = (
        Attempt("exact", "It needs model.head=ridge."),
        Attempt("gradascent", "The cheapest.", GuaranteeKind.EMPIRICAL, Verdict.FAIL, ("Utility fell.",), 0.42),
        Attempt("finetune", "The next cheapest.", GuaranteeKind.EMPIRICAL, Verdict.PASS, ("No trace.",), 2.5),
    )
    shelf.ledger.add_comparison(comparison(["finetune", *(f"method-{number}" for number in range(13))]))
    kept = ("each client's update in every round of training",)
    return shelf.erase(found, parent=1, attempts=attempts, warnings=("x" * 300,), kept_state=kept)
