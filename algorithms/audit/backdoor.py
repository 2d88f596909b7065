"""Whether a planted trigger still works."""

import pyarrow as pa
import torch

from ...domain.audits import Rate
from ...domain.errors import InputError
from ..core.feature_cache import FeatureCache
from ..core.model import Model
from ..core.task import Records
from ..evaluation.metrics import gallery_of
from ..federation.federation import Federation
from .epsilon import clopper_pearson


def backdoor_success(federation: Federation, model: Model, triggers: pa.Table, confidence: float) -> Rate:
    """The task's utility on triggered inputs that carry the attacker's labels. Each counts as independent."""
    task, count = model.task, len(triggers)
    if not count or (task.label_column and task.label_column not in triggers.column_names):
        raise InputError("audit.triggers needs rows, each with the label that the attacker wants for it.")
    records = Records(task.encode(triggers, FeatureCache()), torch.arange(count), torch.arange(count))
    hits = task.assess(model.weights, records, gallery_of(federation, task)).metrics[task.utility_metric].sum().item()
    return Rate(hits / count, *clopper_pearson(hits, count, (1 - confidence) / 2))
