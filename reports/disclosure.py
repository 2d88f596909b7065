"""The words for withheld figures, which the receipt, the review page and the command line share."""

from collections.abc import Collection

from ..domain.disclosure import Disclosure, Figures

_NAMES = {
    Figures.FORGET: "utility on the forgotten records",
    Figures.UNSEEN: "utility on their unseen records",
    Figures.ATTACKS: "the attacks' results",
    Figures.BY_REQUEST: "figures on single requests",
    Figures.RETAIN: "retained utility",
    Figures.TEST: "test utility",
    Figures.TEST_BEFORE: "the old model's test utility",
}


def audit_note(disclosure: Disclosure | None) -> str | None:
    """The sentences that say what an audit withholds and why, or None if it withholds nothing."""
    if disclosure is None or not disclosure.withheld:
        return None
    note = withheld_note(disclosure.withheld, str(disclosure.min_subjects))
    if disclosure.subjects is None:
        note += " The release that made this version did not count people, so it is taken to be about one."
    return f"{note} The gate judged the full figures."


def withheld_note(withheld: Collection[Figures], min_subjects: str = "audit.min_subjects") -> str:
    implied = {Figures.TEST_BEFORE: Figures.TEST, Figures.BY_REQUEST: Figures.FORGET}
    names = [name for group, name in _NAMES.items() if group in withheld and implied.get(group) not in withheld]
    return (
        f"Figures that could describe fewer than {min_subjects} people, directly or by subtraction, are withheld: "
        f"{', '.join(names)}."
    )
