"""Many softmax or MLP heads, each with a preprocessing of its own, stepped as one.

Two preprocessings of one record differ by a linear map. Folded into each head's first layer, that map lets all the
heads read one matrix of features, so their first layers are one matrix product.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ....domain.params import Params
from ....domain.task_kinds import Trait
from .heads import Mlp
from .preprocessor import Preprocessor
from .task import Classify


def is_stackable(params: Params) -> bool:
    """Whether such heads can be stacked. Clipped ones cannot, since clipping is no linear map."""
    model = params.model
    is_plain = model.clip_norm is None and not (model.linearise or model.tunes_backbone)
    is_plain &= params.federation.is_plain_sgd and not model.changes_loss
    return params.has(Trait.HEAD) and params.has(Trait.CLASSES) and model.head in ("softmax", "mlp") and is_plain


def stack_key(task: Classify) -> Hashable:
    """Equal for heads that can share a stack."""
    return task.preprocessor.spec, tuple(task.preprocessor.classes), len(task.preprocessor.means)


@dataclass(frozen=True)
class Stack:
    """Head h's features are `gains[h]` times those of `common`, plus `shifts[h]` wherever a number has no gap.

    Weights are (heads, size) in the layout of `common`, with zeros for the features that a head lacks.
    """

    common: Classify
    gains: Tensor
    shifts: Tensor

    @classmethod
    def of(cls, tasks: Sequence[Classify]) -> "Stack":
        own = [task.preprocessor for task in tasks]
        common = _covering(own)
        numbers, (gains, shifts) = len(common.means), np.zeros((2, len(own), common.width))
        for gain, shift, preprocessor in zip(gains, shifts, own, strict=True):
            gain[_columns(preprocessor, common)] = 1
            gain[:numbers] = np.divide(
                preprocessor.gains, common.gains, out=np.zeros(numbers), where=np.array(preprocessor.gains) > 0
            )
            shift[:numbers] = np.subtract(common.means, preprocessor.means) * preprocessor.gains
        task = Classify(tasks[0].settings, common, tasks[0].backbone_digest)
        return cls(task, torch.from_numpy(gains).float(), torch.from_numpy(shifts).float())

    def places(self, task: Classify) -> Tensor:
        """Where one head's weights lie in its row."""
        first, *later = self.common.layout.unflatten(torch.arange(self.common.layout.size)).values()
        columns = _columns(task.preprocessor, self.common.preprocessor)
        return torch.cat([part.flatten() for part in (first[:, columns], *later)])

    def unflatten(self, weights: Tensor) -> list[Tensor]:
        """Copies, for `step` to change."""
        layout = self.common.layout
        parts = zip(weights.split(layout.sizes, dim=1), layout.shapes.values(), strict=True)
        return [part.unflatten(1, shape).clone(memory_format=torch.contiguous_format) for part, shape in parts]

    def step(self, tensors: Sequence[Tensor], features: Tensor, labels: Tensor, fractions: Tensor, rate: float) -> None:
        """One SGD step on each head's objective, in place.

        `fractions` (heads, records) is each record's weight in a head's mean loss. A head with none stays as it is.
        """
        first, *later = tensors
        hidden = (features @ self._folded(first).flatten(0, 1).T).T.unflatten(0, first.shape[:2]).contiguous()
        leaves = [tensor.detach().requires_grad_() for tensor in (hidden, *later)]
        with torch.enable_grad():
            losses = self.common.head.losses(self._outputs(*leaves), labels.expand_as(fractions))
            hidden_gradient, *gradients = torch.autograd.grad((losses * fractions).sum(), leaves)
        if self.common.ridge:
            decay = 1 - rate * self.common.ridge * fractions.any(dim=1).double()
            for tensor in tensors:
                tensor.flatten(1).mul_(decay.to(tensor.dtype)[:, None])
        self._descend(first, hidden_gradient @ features, rate)
        for tensor, gradient in zip(later, gradients, strict=True):
            tensor.sub_(gradient, alpha=rate)

    def _folded(self, first: Tensor) -> Tensor:
        """The first layers, as they act on the common features. The constant 1 and the flags carry the shifts."""
        folded = first * self.gains[:, None]
        folded[..., -1] += (self.shifts[:, None] @ first.mT)[:, 0]
        if numbers := self.common.preprocessor.flagged_numbers:
            folded[..., self._flags] -= first[..., numbers] * self._flag_shifts
        return folded

    def _descend(self, first: Tensor, folded_gradient: Tensor, rate: float) -> None:
        """Step the first layers by the transpose of `_folded`."""
        first.addcmul_(folded_gradient, self.gains[:, None], value=-rate)
        first.addcmul_(folded_gradient[..., -1:], self.shifts[:, None], value=-rate)
        if numbers := self.common.preprocessor.flagged_numbers:
            first[..., numbers] += rate * folded_gradient[..., self._flags] * self._flag_shifts

    @property
    def _flags(self) -> slice:
        start = len(self.common.preprocessor.means)
        return slice(start, start + len(self.common.preprocessor.flagged))

    @cached_property
    def _flag_shifts(self) -> Tensor:
        return self.shifts[:, None, self.common.preprocessor.flagged_numbers] / self.common.preprocessor.indicator

    def _outputs(self, hidden: Tensor, *later: Tensor) -> Tensor:
        """(heads, classes, records), from the first layer's output."""
        if isinstance(head := self.common.head, Mlp):
            for weight, bias in zip(later[::2], later[1::2], strict=True):
                hidden = torch.baddbmm(bias[..., None], weight, head.activation(hidden))
        return hidden


def _covering(own: Sequence[Preprocessor]) -> Preprocessor:
    """Each number is scaled as by the head that sees it most finely, so one's outlier rounds away no other's values."""
    means, gains = (
        np.array([preprocessor.means for preprocessor in own]),
        np.array([preprocessor.gains for preprocessor in own]),
    )
    finest = gains.argmax(axis=0), np.arange(gains.shape[1])
    columns = zip(*(preprocessor.vocabularies for preprocessor in own), strict=True)
    return replace(
        own[0],
        means=means[finest].tolist(),
        gains=gains[finest].tolist(),
        flagged=sorted({number for preprocessor in own for number in preprocessor.flagged_numbers}),
        vocabularies=[sorted(set().union(*vocabularies)) for vocabularies in columns],
    )


def _columns(preprocessor: Preprocessor, common: Preprocessor) -> list[int]:
    """The place of each of its features among the common ones."""
    columns, start = list(range(len(preprocessor.means))), len(preprocessor.means)
    for own, every in zip(
        [preprocessor.flagged, *preprocessor.vocabularies], [common.flagged, *common.vocabularies], strict=True
    ):
        place = {value: start + index for index, value in enumerate(every)}
        columns += [place[value] for value in own]
        start += len(every)
    return [*columns, start]
