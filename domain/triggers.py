"""The rules by which approximate erasures call for a comparison with retraining."""

from collections.abc import Mapping, Sequence

from .comparisons import RETRAIN
from .guarantees import GuaranteeKind
from .params import Params
from .params.operation import CompareParams
from .snapshot import Snapshot
from .versions import TRAINED, Version


def since_retraining(version: Version, versions: Mapping[int, Version]) -> list[Version]:
    """The version's line of descent, from the last model that was trained from scratch."""
    line = [version]
    while line[0].guarantee.kind is not GuaranteeKind.EXACT and line[0].parent is not None:
        line.insert(0, versions[line[0].parent])
    return line


def trigger(champion: Version, versions: Mapping[int, Version], rules: CompareParams) -> str | None:
    """The first rule that the champion meets, in words."""
    from_scratch, *later = since_retraining(champion, versions)
    erasures = [version for version in later if version.method != TRAINED]
    if not erasures:
        return None
    since = f"since version {from_scratch.number}"
    if rules.after_erasures is not None and len(erasures) >= rules.after_erasures:
        return f"Approximate erasures {since}: {len(erasures)} (compare.after_erasures is {rules.after_erasures})."
    removed = sum(versions[erasure.parent or 0].training_records - erasure.training_records for erasure in erasures)
    fraction = removed / (removed + champion.training_records)
    if rules.after_removed_share is not None and fraction >= rules.after_removed_share:
        limit = f"compare.after_removed_share is {rules.after_removed_share:g}"
        return f"{fraction:.1%} of the training records were removed {since} ({limit})."
    fall = _utility_lost(from_scratch, later)
    if rules.after_utility_drop is not None and fall >= rules.after_utility_drop:
        return f"Test utility fell by {fall:.3f} {since} (compare.after_utility_drop is {rules.after_utility_drop:g})."
    return None


def _utility_lost(from_scratch: Version, later: Sequence[Version]) -> float:
    """The sum of each erasure's own fall, on one test set: an erasure can shrink that set, and so make it easier.

    Where a figure is withheld, the fall is taken from the last one that is shown.
    """
    lost, last, follows_shown = 0.0, from_scratch.audit["utility"]["test"], True
    for version in later:
        after = version.audit["utility"]["test"]
        if version.method != TRAINED and after is not None:
            own = version.audit["utility_before"]["test"]
            before = own if own is not None and (follows_shown or last is None) else last
            lost += 0.0 if before is None else before - after
        last, follows_shown = (last, False) if after is None else (after, True)
    return lost


def compares_before_purge(params: Params, snapshot: Snapshot, parent: Version) -> bool:
    """Whether an inexact result from this parent is to be measured beside a retraining."""
    policy, line = params.compare, snapshot.ancestry(parent)
    trained = next((one for one in line if one.method == RETRAIN or not one.parent), line[-1])
    # A certified result needs no reviewer, and a second noised model would be one more release.
    is_cheap = trained.seconds <= policy.cheap_seconds and not params.certification.enabled
    return not parent.is_imported and (policy.before_purge == "always" or (policy.before_purge == "auto" and is_cheap))
