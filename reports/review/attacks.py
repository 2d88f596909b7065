"""What the audit's attacks found, and which did not run."""

from ...domain.audits import ATTACKS, Audit, Result
from ...domain.gate import CHANCE
from ...domain.goals import Goal
from ..figures import NOT_MEASURED, Table, auc, in_line, number, rate
from .evidence import Evidence

_RATES = {"tpr_at_1_percent": "1%", "tpr_at_01_percent": "0.1%"}


def attack_role(evidence: Evidence) -> str:
    """How the attacks bear on the verdict."""
    version = evidence.version
    if (margin := evidence.margin) is not None:
        band = f"{CHANCE - margin:g} to {CHANCE + margin:g}"
        return f"A pass needs every interval after the erasure within {band}, and an attack that detects the old model."
    if version.goal is Goal.SUPPRESS:
        return "The goal is suppression, so the verdict does not rest on these attacks."
    return f"The guarantee is {version.guarantee.kind}, so the verdict does not rest on these attacks."


def findings_table(audit: Audit) -> Table | None:
    if not audit.findings:
        return None
    results = [result for finding in audit.findings.values() for result in (finding.before, finding.after)]
    rates = {key: share for key, share in _RATES.items() if any(getattr(result, key) for result in results)}
    header = ["Attack", "AUC\nbefore", "AUC\nafter"]
    header += [f"TPR at {share} FPR\n{when}" for share in rates.values() for when in ("before", "after")]
    rows = [
        [
            ATTACKS[name].title,
            auc(finding.before.attack),
            auc(finding.after.attack),
            *(rate(getattr(result, key)) for key in rates for result in (finding.before, finding.after)),
        ]
        for name, finding in audit.findings.items()
    ]
    notes = list(dict.fromkeys(sample(finding.after) for finding in audit.findings.values()))
    if missing := [share for key, share in _RATES.items() if key not in rates]:
        notes.append(f"TPR at {' and '.join(missing)} FPR: {NOT_MEASURED}, since the held-out records are too few.")
    return Table(header, rows, notes)


def partial_leaks_table(audit: Audit) -> Table | None:
    """The statistics of the new model that find a leak in some records, or one in both directions."""
    results = {name: finding.after for name, finding in audit.findings.items() if finding.after.two_sided}
    rows = [
        [ATTACKS[name].title, *map(auc, (result.two_sided, result.high_tail, result.low_tail))]
        for name, result in results.items()
    ]
    note = "After the erasure. A tail is the highest or lowest tenth of the scores. With no leak, each AUC is 0.5."
    return Table(["Attack", "Two-sided\nAUC", "High tail's\nAUC", "Low tail's\nAUC"], rows, [note]) if rows else None


def sample(result: Result) -> str:
    attack = result.attack
    records = f"{attack.members:,} forgotten and {attack.non_members:,} held-out records"
    text = f"{attack.confidence * 100:.4g}% intervals, on {records}."
    if attack.unmatched_members:
        text += f" Forgotten records left out, with no held-out ones like them: {attack.unmatched_members:,}."
    return text


def exposed_table(audit: Audit) -> Table | None:
    """The records most exposed by the audit's headline attack."""
    if audit.headline is None or not (exposed := audit.findings[audit.headline].after.exposed):
        return None
    rows = [[entry.record, number(entry.score, ".3g"), number(entry.outranks, ".1%")] for entry in exposed]
    note = (
        f"{ATTACKS[audit.headline].title}, after the erasure. Near 100% a record still looks like training data, and "
        "near 0% it looks over-forgotten. Some records rank so by chance, even after retraining."
    )
    return Table(["Record's pseudonym", "Score", "Held-out records that score lower"], rows, [note])


def not_run(audit: Audit) -> list[tuple[str, list[str]]]:
    """Every known attack without a result, even if the audit gave no reason."""
    titles: dict[str, list[str]] = {}
    for name, kind in ATTACKS.items():
        if name not in audit.attacks_run:
            failure = "Due to run, and gave no result. " * (name in audit.failed)
            titles.setdefault(failure + audit.not_run.get(name, "No reason is recorded."), []).append(kind.title)
    return [("; ".join(sharing), [reason]) for reason, sharing in titles.items()]


def two_version_figures(result: Result) -> list[tuple[str, list[str]]]:
    rates = [(f"TPR at {share} FPR", [in_line(rate(getattr(result, key)))]) for key, share in _RATES.items()]
    return [("AUC", [in_line(auc(result.attack))]), *rates, ("Sample", [sample(result)])]
