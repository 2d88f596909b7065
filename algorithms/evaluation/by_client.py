"""A model's metrics at each client, on that client's held-out records. Only the figures leave it."""

from torch import Tensor

from ...domain.metrics import usual
from ...domain.requests import RequestKind
from ...domain.schema import Split, pseudonym_column
from ...domain.sites import OperationKind
from ..core.model import Model
from ..core.task import LearningTask, Records
from ..federation.federation import Federation
from ..federation.operations import operation
from ..federation.scope import Part
from ..federation.site import Site
from .metrics import gallery_of

MOST_CLIENTS, MOST_IN_A_SAMPLE = 50, 10


def metrics_by_client(federation: Federation, model: Model, min_subjects: int) -> dict[str, dict[str, float]]:
    """For the clients with the most held-out records, unless those are of fewer than `min_subjects` people."""
    held_out = federation.clients(Part.HOLDOUT)
    most = MOST_IN_A_SAMPLE if federation.scope.halvings else MOST_CLIENTS
    largest = set(sorted(held_out, key=lambda name: -federation.counts[name][Part.HOLDOUT])[:most])
    shared = {"task": model.task, "weights": model.weights, "gallery": gallery_of(federation, model.task)}
    asked = [name for name in held_out if name in largest and federation.counts[name][Part.HOLDOUT] >= min_subjects]
    replies = federation.metered().run(_on_held_out, asked, min_subjects=min_subjects, **shared)
    return {name: metrics for name, metrics in replies.items() if metrics}


@operation(OperationKind.COUNTS)
def _on_held_out(
    site: Site, task: LearningTask, weights: Tensor, gallery: Records | None, min_subjects: int
) -> dict[str, float]:
    records = site.records(task, Part.HOLDOUT)
    # Beside the last version's figures, these would describe the few held-out people who have just left.
    leaving = site.keys.filter(site.mask(Part.FORGET_UNSEEN) & site.in_split(Split.HOLDOUT))[
        pseudonym_column(RequestKind.SUBJECT)
    ].unique()
    if len(records.subjects.unique()) < min_subjects or 0 < len(leaving) < min_subjects:
        return {}
    means = {
        name: values.double().mean().item()
        for name, values in task.assess(weights, records, site.gallery(task, gallery)).metrics.items()
    }
    return usual(means | dict(task.score(weights, records).metrics))
