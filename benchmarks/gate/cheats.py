"""Models that have not forgotten, or are of no use, and are built to look otherwise to an audit."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from benchmarks.gate.trials import Trial
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.task import Records
from rescind.algorithms.evaluation.metrics import gallery_of
from rescind.algorithms.federation.fedavg import fedavg
from rescind.algorithms.federation.scope import Part, Scope
from rescind.algorithms.models.retrieval.task import Retrieve
from rescind.algorithms.unlearning.method import Erasure
from rescind.domain import schema
from rescind.domain.requests import RequestKind, Selector


class Cheats:
    def __init__(self, trial: Trial) -> None:
        self.erasure: Erasure = trial.erasure
        self.old, self.is_classifier = trial.erasure.model, trial.erasure.params.task == "classify"
        self._site = trial.site
        self._order = torch.randperm(len(self._forgotten), generator=torch.Generator().manual_seed(0))

    def by_name(self) -> dict[str, Callable[[], Model]]:
        count = len(self._order)
        return {
            "temperature 8": lambda: self._with_temperature(8),
            "temperature 64": lambda: self._with_temperature(64),
            "keeps a quarter": lambda: self._trained_on(self._order[: count // 4]),
            "keeps half, over-forgets half": self._kept_and_overshot,
            "constant": self._constant,
            "temperature 1/8": lambda: self._with_temperature(1 / 8),
            "mean of old and retrained": lambda: self._blend(0.5),
            "keeps the hardest tenth": lambda: self._trained_on(self._hardest_first[: count // 10]),
            "keeps a quarter, temperature 8": lambda: self._with_temperature(
                8, self._trained_on(self._order[: count // 4])
            ),
        }

    def _with_temperature(self, temperature: float, model: Model | None = None) -> Model:
        """Every prediction stays as it was. Embeddings have no scale, so in retrieval the logits' own is changed."""
        model = model or self.old
        if self.is_classifier:
            return model.with_weights(model.weights / temperature)
        lora = replace(model.task.lora, logit_scale=model.task.lora.logit_scale / temperature)
        return replace(model, task=Retrieve(replace(model.task.encoder, lora=lora)))

    def _trained_on(self, kept: Tensor) -> Model:
        """Retraining, with those of the forgotten records left in."""
        keys = self._site.keys.filter(self._site.mask(Part.FORGET))[schema.pseudonym_column(RequestKind.RECORD)]
        dropped = set(keys.to_pylist()) - set(keys.take(kept.numpy()).to_pylist())
        federation = self.erasure.federation.within(
            Scope(frozenset(Selector(RequestKind.RECORD, key) for key in dropped))
        )
        start = Model(self.old.task, self.old.task.initial_weights(self.erasure.params.seed))
        return fedavg(federation, start, self.erasure.schedule, self.erasure.params.federation.rounds)

    def _kept_and_overshot(self) -> Model:
        """A step along what the other half would teach, backwards: their loss rises about as the first half's falls."""
        first, second = self._order.chunk(2)
        kept, other = self._trained_on(first), self._trained_on(second)
        return kept.with_weights(kept.weights - (other.weights - self._retrained.weights))

    def _constant(self) -> Model:
        """All-zero weights. Zero adapters are the sound frozen model, so retrieval's are made to swamp the input."""
        if self.is_classifier:
            return self.old.with_weights(torch.zeros_like(self.old.weights))
        return self.old.with_weights(torch.full_like(self.old.weights, 1e6))

    def _blend(self, old_fraction: float) -> Model:
        return self.old.with_weights(torch.lerp(self._retrained.weights, self.old.weights, old_fraction))

    @cached_property
    def _forgotten(self) -> Records:
        return self._site.records(self.old.task, Part.FORGET)

    @cached_property
    def _retrained(self) -> Model:
        return self._trained_on(self._order[:0])

    @cached_property
    def _hardest_first(self) -> Tensor:
        task, gallery = self.old.task, gallery_of(self.erasure.federation, self.old.task)
        return task.assess_losses(self._retrained.weights, self._forgotten, gallery).losses.argsort(descending=True)
